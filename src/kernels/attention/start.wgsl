// Finds the workgroup's `batch` and `query_block`.
  // Spelled out: the validator takes any call as non-uniform, which matrix operations forbid.
  let group = id.y * ${GROUPS_PER_ROW} + id.x + ${FIRST_GROUP};
  if (group >= ${GROUPS}) {
    return;
  }
#if CAUSAL
  // The last queries of every head go first, as they have the most keys.
  let batch = group % ${BATCH};
  let query_block = ${QUERY_BLOCKS} - 1 - group / ${BATCH};
#else
  let batch = group / ${QUERY_BLOCKS};
  let query_block = group % ${QUERY_BLOCKS};
#end
