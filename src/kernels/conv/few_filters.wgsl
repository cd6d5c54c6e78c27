// LANES neighbouring threads share the steps of a block, whose sums are QUADS vectors.
const BLOCKS = ${THREADS}u / ${LANES};
var<workgroup> shares: array<vec4<f32>, ${QUADS} * ${THREADS}>;

// Each block's shares are rotated, against bank conflicts when they are added.
fn share_of(quad: u32, block: u32, lane: u32) -> u32 {
  return quad * ${THREADS} + block * ${LANES} + (lane + block) % ${LANES};
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let first_block = group_index(id) * BLOCKS;
  let own = thread / ${LANES};
  var sums = ${SUMS}();
  if (first_block + own < ${COUNT}) {
    for (var step = thread % ${LANES}; step < ${STEPS}; step += ${LANES}) {
      sums = accumulate(first_block + own, step, sums);
    }
  }
#if SEVERAL_QUADS
#repeat q QUADS
  shares[share_of(${q}, own, thread % ${LANES})] = sums[${q}];
#end
#else
  shares[share_of(0, own, thread % ${LANES})] = sums;
#end
  workgroupBarrier();
  for (var item = thread; item < ${QUADS} * BLOCKS; item += ${THREADS}) {
    let quad = item / BLOCKS;
    let block = item % BLOCKS;
    var total = shares[share_of(quad, block, 0)];
    for (var lane = 1u; lane < ${LANES}; lane++) {
      total += shares[share_of(quad, block, lane)];
    }
    if (first_block + block < ${COUNT}) {
      store(first_block + block, quad, total);
    }
  }
}
