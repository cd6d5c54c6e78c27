// A product on matrix units: f16 operands, f32 sums. Each subgroup owns a block of fragments.
#include matmul/items.wgsl
alias Left = coop_mat${UNIT}x${UNIT}<f16, A>;
alias Right = coop_mat${UNIT}x${UNIT}<f16, B>;
alias Sum = coop_mat${UNIT}x${UNIT}<f32, C>;
alias Loaded = vec4<u32>;

// In vec4. Lines are padded by 16 bytes, against bank conflicts.
const SPREADS_LINES = ${THREADS} % 32 == 0;
const A_STRIDE = ${A_VECTORS}u * 2 + 2;
const B_STRIDE = ${B_VECTORS}u * 2 + 2;
const A_SIZE = ${A_LINES} * A_STRIDE;
const B_SIZE = ${B_LINES} * B_STRIDE;
const DRAIN_STRIDE = ${RUN}u * ${UNIT} / 4 + ${DRAIN_PADDING};
const DRAIN_SIZE = ${UNIT} * DRAIN_STRIDE;
const ACROSS = ${COLUMNS} / (${COLUMN_UNITS} * ${UNIT});

var<workgroup> tiles: array<vec4<f16>, A_SIZE + B_SIZE>;
var<workgroup> drain: array<vec4<f32>, ${THREADS} / ${SUBGROUP} * DRAIN_SIZE>;

fn put(at: u32, loaded: Loaded) {
  tiles[at] = bitcast<vec4<f16>>(loaded.xy);
  tiles[at + 1] = bitcast<vec4<f16>>(loaded.zw);
}

fn put_a(line: u32, vector: u32, loaded: Loaded) {
  put(line * A_STRIDE + vector * 2, loaded);
}

fn put_b(line: u32, vector: u32, loaded: Loaded) {
  put(A_SIZE + line * B_STRIDE + vector * 2, loaded);
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32) {
  // Spelled out: the validator takes any call as non-uniform, which matrix operations forbid.
  let group = id.y * ${GROUPS_PER_ROW} + id.x;
  if (group >= ${GROUPS}) {
    return;
  }
  let column_tile = group % ${COLUMN_TILES};
  let row_tile = group / ${COLUMN_TILES} % ${ROW_TILES};
  let batch = group / ${COLUMN_TILES} / ${ROW_TILES};
  let part = subgroup % (${THREADS} / ${SUBGROUP});
  let row = part / ACROSS * (${ROW_UNITS} * ${UNIT});
  let column = part % ACROSS * (${COLUMN_UNITS} * ${UNIT});
#repeat i ROW_UNITS
#repeat p RUNS
#repeat q RUN
  var sum${i}_${p}_${q} = Sum();
#end
#end
#end

#include matmul/slab.wgsl
#repeat k DEPTH_UNITS
    {
      let depth = ${k}u * ${UNIT};
#repeat p RUNS
#repeat q RUN
#if B_ALONG_DEPTH
      let right${p}_${q} = coopLoad<Right>(&tiles[A_SIZE + (column + (${p} * ${RUN} + ${q}) * ${UNIT}) * B_STRIDE + depth / 4], B_STRIDE);
#else
      let right${p}_${q} = coopLoadT<Right>(&tiles[A_SIZE + depth * B_STRIDE + column / 4 + (${p} * ${RUN} + ${q}) * ${UNIT} / 4], B_STRIDE);
#end
#end
#end
#repeat i ROW_UNITS
#if A_ALONG_DEPTH
      let left${i} = coopLoadT<Left>(&tiles[(row + ${i} * ${UNIT}) * A_STRIDE + depth / 4], A_STRIDE);
#else
      let left${i} = coopLoad<Left>(&tiles[depth * A_STRIDE + row / 4 + ${i} * ${UNIT} / 4], A_STRIDE);
#end
#repeat p RUNS
#repeat q RUN
      sum${i}_${p}_${q} = coopMultiplyAdd(left${i}, right${p}_${q}, sum${i}_${p}_${q});
#end
#end
#end
    }
#end
  }

  // Fragments are opaque, so they reach the epilogue through workgroup memory. A loop keeps one
  // copy of the epilogue, which would otherwise be most of the time that compiling takes.
  for (var turn = 0u; turn < ${ROW_UNITS} * ${RUNS}; turn++) {
#repeat i ROW_UNITS
#repeat p RUNS
    if (turn == ${i} * ${RUNS} + ${p}) {
#repeat q RUN
      coopStoreT(sum${i}_${p}_${q}, &drain[subgroup * DRAIN_SIZE + ${q} * ${UNIT} / 4], DRAIN_STRIDE);
#end
    }
#end
#end
    finish(part, lane, batch,
           row_tile * ${ROWS} + row + turn / ${RUNS} * ${UNIT},
           column_tile * ${COLUMNS} + column + turn % ${RUNS} * ${RUN} * ${UNIT});
  }
}

fn finish(part: u32, lane: u32, batch: u32, row: u32, column: u32) {
  const OCTETS = ${RUN} * ${UNIT} / 8;
  subgroupBarrier();
#repeat i DRAIN_STEPS
  if ((${i} + 1) * ${SUBGROUP} <= ${UNIT} * OCTETS || lane + ${i} * ${SUBGROUP} < ${UNIT} * OCTETS) {
    let item = lane + ${i} * ${SUBGROUP};
    let at = part * DRAIN_SIZE + item / OCTETS * DRAIN_STRIDE + item % OCTETS * 2;
    store(batch, row + item / OCTETS, column / 8 + item % OCTETS, array(drain[at], drain[at + 1]));
  }
#end
  subgroupBarrier();
}
