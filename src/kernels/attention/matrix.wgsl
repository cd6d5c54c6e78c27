// Attention with an online softmax, on matrix units. Each subgroup owns UNIT queries, and PARTS
// threads share each of them.
#include attention/softmax.wgsl
#include matrix_memory.wgsl

// Fragments can be scaled by row only through memory. So a query's peak follows its scores only
// when they pass it by this much, which still keeps the weights within the range of f16.
const SLACK = 8.0;

const KEY_VECTORS = ${DEPTH}u / 8;
const VALUE_OCTETS = ${VALUE_DEPTH}u / 8;
// In vec4.
const KEY_STRIDE = KEY_VECTORS * 2 + 2;
const VALUE_STRIDE = VALUE_OCTETS * 2 + 2;
const WEIGHT_STRIDE = ${KEYS}u / 4 + 2;
const SUM_STRIDE = ${KEYS}u / 4 + 1;
const VALUES = ${KEYS} * KEY_STRIDE;
const WEIGHTS = VALUES + ${KEYS} * VALUE_STRIDE;

// The halves are the queries at first, then a block's keys, values and weights.
const HALF_QUADS = max(${QUERIES} * KEY_STRIDE, WEIGHTS + ${QUERIES} * WEIGHT_STRIDE);
// The floats are a line of sums for each query, which only its subgroup uses.
const FLOAT_QUADS = ${QUERIES} * SUM_STRIDE;
// One more than the number of the latest block in which a query's peak moved. It is a vector
// so that arrays of scalars after it keep the alignment that Vulkan's matrices need.
var<workgroup> moved: vec4<u32>;

fn put_line(item: u32, loaded: vec4<u32>) {
  put(item / KEY_VECTORS * KEY_STRIDE + item % KEY_VECTORS * 2, loaded);
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32) {
#include attention/start.wgsl
  let top = subgroup * ${UNIT};
  let row = top + lane % ${UNIT};
  let query = query_block * ${QUERIES} + row;
  let part = lane / ${UNIT};
  let blocks = visible_blocks(batch, query_block);

#repeat i KEY_LOADS
  let key_item${i} = min(thread + ${i} * ${THREADS}, ${KEYS} * KEY_VECTORS - 1);
  var key${i} = Words_load_key();
#end
#repeat i VALUE_LOADS
  let value_item${i} = min(thread + ${i} * ${THREADS}, ${KEYS} * VALUE_OCTETS - 1);
  var value${i} = Words_load_value();
#end
  moved.x = 0;
  if (blocks.x < blocks.y) {
    let next = blocks.x;
#include attention/fetch_keys.wgsl
#include attention/fetch_values.wgsl
  }
#repeat i QUERY_LOADS
  let query_item${i} = min(thread + ${i} * ${THREADS}, ${QUERIES} * KEY_VECTORS - 1);
  let loaded${i} = load_query(batch, query_block * ${QUERIES} + query_item${i} / KEY_VECTORS, query_item${i} % KEY_VECTORS);
#end
#repeat i QUERY_LOADS
  put_line(query_item${i}, loaded${i});
#end
  workgroupBarrier();
#repeat d DEPTH_UNITS
  let query${d} = coopLoadT<Left>(&halves[(top * KEY_STRIDE + ${d} * ${UNIT} / 4) * CELLS], KEY_STRIDE * CELLS);
#end
  var peak = LOWEST;
  var total = 0.0;
#repeat r ROUNDS
#repeat u ROUND_UNITS
  var result${r}_${u} = Sum();
#end
#end

  workgroupBarrier();
  if (blocks.x < blocks.y) {
    let coming = blocks.x;
#include attention/put_keys.wgsl
  }

  // A block's keys are put in place while the last one's values are in use, and its values while
  // its keys are. Rescaling leaves the inner loop: a branch inside makes the driver copy the results.
  var fade = 1.0;
  for (var block = blocks.x; block < blocks.y; block++) {
    for (; block < blocks.y; block++) {
      workgroupBarrier();
#repeat i VALUE_LOADS
      put(VALUES + value_item${i} / VALUE_OCTETS * VALUE_STRIDE + value_item${i} % VALUE_OCTETS * 2,
          load_value(batch, block * ${KEYS} + value_item${i} / VALUE_OCTETS, value_item${i} % VALUE_OCTETS, value${i}));
#end
      let coming = min(block + 1, blocks.y - 1);
      {
        let next = coming;
#include attention/fetch_values.wgsl
      }

#repeat k KEY_UNITS
      var products${k} = Sum();
#end
#repeat d DEPTH_UNITS
#repeat k KEY_UNITS
      products${k} = coopMultiplyAdd(query${d}, coopLoad<Right>(&halves[(${k} * ${UNIT} * KEY_STRIDE + ${d} * ${UNIT} / 4) * CELLS], KEY_STRIDE * CELLS), products${k});
#end
#end
#repeat k KEY_UNITS
      coopStoreT(products${k}, &floats[(top * SUM_STRIDE + ${k} * ${UNIT} / 4) * CELLS], SUM_STRIDE * CELLS);
#end
      subgroupBarrier();

      var highest = peak;
#repeat o KEY_OCTETS
#repeat h 2
      let quad${o}_${h} = (${o} * ${PARTS} + part) * 2 + ${h};
      let score${o}_${h} = score(batch, query, block * (${KEYS} / 4) + quad${o}_${h}, floats_at(row * SUM_STRIDE + quad${o}_${h}));
      highest = max(highest, largest(score${o}_${h}));
#end
#end
      for (var step = ${UNIT}u; step < ${UNIT} * ${PARTS}; step *= 2) {
        highest = max(highest, subgroupShuffleXor(highest, step));
      }
      let new_peak = select(peak, highest, highest > peak + SLACK);
      fade = exp(peak - new_peak);
      if (new_peak != peak && block != blocks.x) {
        moved.x = block + 1;
      }
      peak = new_peak;
      total *= fade;
#repeat o KEY_OCTETS
#repeat h 2
      let weight${o}_${h} = exp(score${o}_${h} - peak);
      total += dot(weight${o}_${h}, vec4(1.0));
      put_halves(WEIGHTS + row * WEIGHT_STRIDE + quad${o}_${h}, vec4<f16>(weight${o}_${h}));
#end
#end

      workgroupBarrier();
      let rescales = moved.x == block + 1;
#include attention/put_keys.wgsl
      if (rescales) {
        break;
      }
#include attention/weigh_values.wgsl
    }
    if (block == blocks.y) {
      break;
    }
#repeat r ROUNDS
#repeat u ROUND_UNITS
    coopStoreT(result${r}_${u}, &floats[(top * SUM_STRIDE + ${u} * ${UNIT} / 4) * CELLS], SUM_STRIDE * CELLS);
#end
    subgroupBarrier();
    for (var quad = part; quad < ${ROUND_UNITS} * ${UNIT} / 4; quad += ${PARTS}) {
      put_floats(row * SUM_STRIDE + quad, floats_at(row * SUM_STRIDE + quad) * fade);
    }
    subgroupBarrier();
#repeat u ROUND_UNITS
    result${r}_${u} = coopLoadT<Sum>(&floats[(top * SUM_STRIDE + ${u} * ${UNIT} / 4) * CELLS], SUM_STRIDE * CELLS);
#end
    subgroupBarrier();
#end
#include attention/weigh_values.wgsl
  }

  for (var step = ${UNIT}u; step < ${UNIT} * ${PARTS}; step *= 2) {
    total += subgroupShuffleXor(total, step);
  }
  total += exp(sink(batch) - peak);
#if SPLIT
  if (part == 0) {
    store_totals(batch, query, vec2(peak, total));
  }
#end
#repeat r ROUNDS
  subgroupBarrier();
#repeat u ROUND_UNITS
  coopStoreT(result${r}_${u}, &floats[(top * SUM_STRIDE + ${u} * ${UNIT} / 4) * CELLS], SUM_STRIDE * CELLS);
#end
  subgroupBarrier();
#repeat o ROUND_OCTETS
  {
    let at = row * SUM_STRIDE + (${o} * ${PARTS} + part) * 2;
    store(batch, query, (${r} * ${ROUND_OCTETS} + ${o}) * ${PARTS} + part,
          array(normalize_by(floats_at(at), total), normalize_by(floats_at(at + 1), total)));
  }
#end
#end
}
