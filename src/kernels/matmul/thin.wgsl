// LANES threads share out the depth of each vector of columns, for ROWS rows at once.
const ACROSS = ${THREADS}u / ${LANES};
const SUMS = ${ROWS}u * ${QUADS};
// The lanes' sums are added in two rounds, of up to 16 each.
const TEAMS = max(${LANES}u / 16, 1);
var<workgroup> partial: array<${QUAD}, ${THREADS} * ${QUADS}>;
var<workgroup> merged: array<${QUAD}, TEAMS * ACROSS * ${QUADS}>;

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let group = group_index(id);
  if (group >= ${GROUPS}) {
    return;
  }
  let row_tile = group % ${ROW_TILES};
  let first_vector = group / ${ROW_TILES} % ${COLUMN_TILES} * ACROSS;
  let batch = group / ${ROW_TILES} / ${COLUMN_TILES};
  // Neighbouring threads read neighbouring memory.
#if ALONG_DEPTH
  let lane = thread % ${LANES};
  let own = thread / ${LANES};
#else
  let lane = thread / ACROSS;
  let own = thread % ACROSS;
#end
  var sums: array<${QUAD}, SUMS>;
  for (var step = lane; step < ${STEPS}; step += ${LANES}) {
    let more = step_sums(batch, row_tile, min(first_vector + own, ${VECTORS} - 1), step);
#repeat r ROWS
#repeat q QUADS
    sums[${r} * ${QUADS} + ${q}] += more[${r} * ${QUADS} + ${q}];
#end
#end
  }

  const LINE = ACROSS * ${QUADS};
#repeat r ROWS
#repeat q QUADS
  partial[lane * LINE + own * ${QUADS} + ${q}] = sums[${r} * ${QUADS} + ${q}];
#end
  workgroupBarrier();
  if (thread < TEAMS * LINE) {
    var total = partial[thread];
    for (var turn = 1u; turn < ${LANES} / TEAMS; turn++) {
      total += partial[turn * TEAMS * LINE + thread];
    }
    merged[thread] = total;
  }
  workgroupBarrier();
  if (thread < LINE && first_vector + thread / ${QUADS} < ${VECTORS}) {
    var total = merged[thread];
    for (var team = 1u; team < TEAMS; team++) {
      total += merged[team * LINE + thread];
    }
    store(batch, row_tile * ${ROWS} + ${r}, first_vector * ${QUADS} + thread, total);
  }
#end
}
