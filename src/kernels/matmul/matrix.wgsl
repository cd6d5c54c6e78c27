// A product on matrix units: f16 operands, f32 sums. Each subgroup owns a block of fragments.
alias Left = coop_mat${UNIT}x${UNIT}<f16, A>;
alias Right = coop_mat${UNIT}x${UNIT}<f16, B>;
alias Sum = coop_mat${UNIT}x${UNIT}<f32, C>;
alias Loaded = array<vec4<f16>, 2>;

// In vec4. Lines are padded by 16 bytes, against bank conflicts.
const A_STRIDE = ${A_VECTORS}u * 2 + 2;
const B_STRIDE = ${B_VECTORS}u * 2 + 2;
const A_SIZE = ${A_LINES} * A_STRIDE;
const B_SIZE = ${B_LINES} * B_STRIDE;
const DRAIN_STRIDE = ${PAIR}u * ${UNIT} / 4 + 1;
const DRAIN_SIZE = ${UNIT} * DRAIN_STRIDE;
const ACROSS = ${COLUMNS} / (${COLUMN_UNITS} * ${UNIT});

var<workgroup> tiles: array<vec4<f16>, ${BUFFERS} * (A_SIZE + B_SIZE)>;
var<workgroup> drain: array<vec4<f32>, ${THREADS} / ${SUBGROUP} * DRAIN_SIZE>;

fn put_a(start: u32, line: u32, vector: u32, loaded: Loaded) {
  tiles[start + line * A_STRIDE + vector * 2] = loaded[0];
  tiles[start + line * A_STRIDE + vector * 2 + 1] = loaded[1];
}

fn put_b(start: u32, line: u32, vector: u32, loaded: Loaded) {
  tiles[start + line * B_STRIDE + vector * 2] = loaded[0];
  tiles[start + line * B_STRIDE + vector * 2 + 1] = loaded[1];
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
  let row = subgroup / ACROSS * (${ROW_UNITS} * ${UNIT});
  let column = subgroup % ACROSS * (${COLUMN_UNITS} * ${UNIT});
#repeat i ROW_UNITS
#repeat p PAIRS
#repeat q PAIR
  var sum${i}_${p}_${q} = Sum();
#end
#end
#end

#include matmul/slab.wgsl
#repeat k DEPTH_UNITS
    {
      const K = ${k} * ${UNIT};
#repeat p PAIRS
#repeat q PAIR
#if B_ALONG_DEPTH
      let right${p}_${q} = coopLoad<Right>(&tiles[b_start + (column + (${p} * ${PAIR} + ${q}) * ${UNIT}) * B_STRIDE + K / 4], B_STRIDE);
#else
      let right${p}_${q} = coopLoadT<Right>(&tiles[b_start + K * B_STRIDE + column / 4 + (${p} * ${PAIR} + ${q}) * ${UNIT} / 4], B_STRIDE);
#end
#end
#end
#repeat i ROW_UNITS
#if A_ALONG_DEPTH
      let left${i} = coopLoadT<Left>(&tiles[a_start + (row + ${i} * ${UNIT}) * A_STRIDE + K / 4], A_STRIDE);
#else
      let left${i} = coopLoad<Left>(&tiles[a_start + K * A_STRIDE + row / 4 + ${i} * ${UNIT} / 4], A_STRIDE);
#end
#repeat p PAIRS
#repeat q PAIR
      sum${i}_${p}_${q} = coopMultiplyAdd(left${i}, right${p}_${q}, sum${i}_${p}_${q});
#end
#end
#end
    }
#end
  }

  // Fragments are opaque, so they reach the epilogue through workgroup memory.
  let mine = subgroup * DRAIN_SIZE;
#repeat i ROW_UNITS
#repeat p PAIRS
#repeat q PAIR
  coopStoreT(sum${i}_${p}_${q}, &drain[mine + ${q} * ${UNIT} / 4], DRAIN_STRIDE);
#end
  finish(mine, lane, batch, row_tile * ${ROWS} + row + ${i} * ${UNIT},
         column_tile * ${COLUMNS} + column + ${p} * ${PAIR} * ${UNIT});
#end
#end
}

fn finish(start: u32, lane: u32, batch: u32, row: u32, column: u32) {
  const OCTETS = ${PAIR} * ${UNIT} / 8;
  workgroupBarrier();
#repeat i DRAIN_STEPS
  if (${SUBGROUP} <= ${UNIT} * OCTETS || lane < ${UNIT} * OCTETS) {
    let item = lane + ${i} * ${SUBGROUP};
    let at = start + item / OCTETS * DRAIN_STRIDE + item % OCTETS * 2;
    store(batch, row + item / OCTETS, column / 8 + item % OCTETS, array(drain[at], drain[at + 1]));
  }
#end
  workgroupBarrier();
}
