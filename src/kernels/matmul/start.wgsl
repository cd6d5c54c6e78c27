// Finds the workgroup's tile, and the subgroup's `row` and `column` in it.
  // Spelled out: the validator takes any call as non-uniform, which matrix operations forbid.
  let group = id.y * ${GROUPS_PER_ROW} + id.x + ${FIRST_GROUP};
  if (group >= ${GROUPS}) {
    return;
  }
  // Tiles go down bands of rows, so that those that run together share both operands in the cache.
  const BAND = 16u;
  let batch = group / (${ROW_TILES} * ${COLUMN_TILES});
  let tile = group % (${ROW_TILES} * ${COLUMN_TILES});
  let band = tile / (BAND * ${COLUMN_TILES}) * BAND;
  let height = min(BAND, ${ROW_TILES} - band);
  let in_band = tile - band * ${COLUMN_TILES};
  let row_tile = band + in_band % height;
  let column_tile = in_band / height;
  const ACROSS = ${COLUMNS} / (${COLUMN_UNITS} * 16);
  let part = subgroup % (${THREADS} / ${SUBGROUP});
  let row = part / ACROSS * (${ROW_UNITS} * TALL);
  let column = part % ACROSS * (${COLUMN_UNITS} * 16);
