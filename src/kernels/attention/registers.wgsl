// Attention with an online softmax, on open fragments: scores become weights without leaving their
// registers. Each subgroup owns ROW_UNITS fragments of queries.
#include attention/softmax.wgsl
#include fragments.wgsl

const KEY_VECTORS = ${DEPTH}u / 8;
const VALUE_VECTORS = ${VALUE_DEPTH}u / 8;
const KEY_STRIDE = KEY_VECTORS + 1;
const VALUE_STRIDE = VALUE_VECTORS + 1;
const VALUES = ${KEYS} * KEY_STRIDE;
// The queries at first, then a block's keys and values.
const TILE_VECTORS = max(${QUERIES} * KEY_STRIDE, VALUES + ${KEYS} * VALUE_STRIDE);

// Keys and values lie in an order that gives each lane the scores of four neighbouring keys.
fn line_of(key: u32) -> u32 {
  return key / 16 * 16 + position_of(key % 16);
}

fn words_of(rows: mat2x4<f32>) -> vec4<u32> {
  return vec4(pack_halves(rows[0].x, rows[0].y), pack_halves(rows[1].x, rows[1].y),
              pack_halves(rows[0].z, rows[0].w), pack_halves(rows[1].z, rows[1].w));
}

fn sum_across(v: vec4<f32>) -> f32 {
  return (v.x + v.y) + (v.z + v.w);
}

fn faded(sum: Sum, fade: vec2<f32>) -> Sum {
  let rows = rows_of(sum);
  return sum_of(mat2x4(rows[0] * fade.x, rows[1] * fade.y));
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32) {
#include attention/start.wgsl
  let top = subgroup * (${ROW_UNITS} * TALL);
  let query = query_block * ${QUERIES} + top + lane / 4;
  let blocks = visible_blocks(batch, query_block);
  let clear = clear_blocks(batch, query_block);

#repeat i KEY_LOADS
  let key_item${i} = min(thread + ${i} * ${THREADS}, ${KEYS} * KEY_VECTORS - 1);
  var key${i} = Words_load_key();
#end
#repeat i VALUE_LOADS
  let value_item${i} = min(thread + ${i} * ${THREADS}, ${KEYS} * VALUE_VECTORS - 1);
#end
  if (blocks.x < blocks.y) {
    let next = blocks.x;
#include attention/fetch_keys.wgsl
  }
#repeat i QUERY_LOADS
  let query_item${i} = min(thread + ${i} * ${THREADS}, ${QUERIES} * KEY_VECTORS - 1);
  let loaded${i} = load_query(batch, query_block * ${QUERIES} + query_item${i} / KEY_VECTORS, query_item${i} % KEY_VECTORS);
#end
#repeat i QUERY_LOADS
  tiles[query_item${i} / KEY_VECTORS * KEY_STRIDE + query_item${i} % KEY_VECTORS] = loaded${i};
#end
  workgroupBarrier();
#repeat i ROW_UNITS
#repeat d DEPTH_UNITS
  let query${i}_${d} = left_along((top + ${i} * TALL) * KEY_STRIDE + ${d} * 2, KEY_STRIDE, lane);
#end
  var peak${i} = vec2(LOWEST);
  var total${i} = vec2(0.0);
#repeat v VALUE_UNITS
  var result${i}_${v} = Sum();
#end
#end
  workgroupBarrier();

  // Keys arrive while the values before them are in use, and values while their keys are.
  for (var block = blocks.x; block < blocks.y; block++) {
#repeat i KEY_LOADS
    tiles[line_of(key_item${i} / KEY_VECTORS) * KEY_STRIDE + key_item${i} % KEY_VECTORS] =
        load_key(batch, block * ${KEYS} + key_item${i} / KEY_VECTORS, key_item${i} % KEY_VECTORS, key${i});
#end
#repeat i VALUE_LOADS
    let value${i} = fetch_load_value(batch, block * ${KEYS} + value_item${i} / VALUE_VECTORS, value_item${i} % VALUE_VECTORS);
#end
    workgroupBarrier();

#repeat i ROW_UNITS
#repeat k KEY_UNITS
    var products${i}_${k} = Sum();
#end
#end
#repeat d DEPTH_UNITS
#repeat k KEY_UNITS
    let keys${d}_${k} = right_along(${k} * 16 * KEY_STRIDE + ${d} * 2, KEY_STRIDE);
#repeat i ROW_UNITS
    products${i}_${k} = multiply_add(query${i}_${d}, keys${d}_${k}, products${i}_${k}, lane);
#end
#end
#end
#repeat i ROW_UNITS
#repeat k KEY_UNITS
    var scores${i}_${k} = rows_of(products${i}_${k});
#end
#end
    let quad = block * (${KEYS} / 4) + lane % 4;
    if (block >= clear.x && block < clear.y) {
#repeat i ROW_UNITS
#repeat k KEY_UNITS
#repeat r 2
      scores${i}_${k}[${r}] = clear_score(batch, query + (${i} * 2 + ${r}) * QUADS, quad + ${k} * 4, scores${i}_${k}[${r}]);
#end
#end
#end
    } else {
#repeat i ROW_UNITS
#repeat k KEY_UNITS
#repeat r 2
      scores${i}_${k}[${r}] = score(batch, query + (${i} * 2 + ${r}) * QUADS, quad + ${k} * 4, scores${i}_${k}[${r}]);
#end
#end
#end
    }

#repeat i ROW_UNITS
    var highest${i} = peak${i};
#repeat k KEY_UNITS
    highest${i} = max(highest${i}, vec2(largest(scores${i}_${k}[0]), largest(scores${i}_${k}[1])));
#end
    highest${i} = max(highest${i}, subgroupShuffleXor(highest${i}, 1u));
    highest${i} = max(highest${i}, subgroupShuffleXor(highest${i}, 2u));
    let fade${i} = exp(peak${i} - highest${i});
    peak${i} = highest${i};
    total${i} *= fade${i};
#repeat k KEY_UNITS
    let shares${i}_${k} = mat2x4(exp(scores${i}_${k}[0] - peak${i}.x), exp(scores${i}_${k}[1] - peak${i}.y));
    total${i} += vec2(sum_across(shares${i}_${k}[0]), sum_across(shares${i}_${k}[1]));
    let weights${i}_${k} = left_of(words_of(shares${i}_${k}));
#end
#repeat v VALUE_UNITS
    result${i}_${v} = faded(result${i}_${v}, fade${i});
#end
#end

#repeat i VALUE_LOADS
    tiles[VALUES + line_of(value_item${i} / VALUE_VECTORS) * VALUE_STRIDE + value_item${i} % VALUE_VECTORS] =
        load_value(batch, block * ${KEYS} + value_item${i} / VALUE_VECTORS, value_item${i} % VALUE_VECTORS, value${i});
#end
    let next = min(block + 1, blocks.y - 1);
#include attention/fetch_keys.wgsl
    workgroupBarrier();
#repeat k KEY_UNITS
#repeat v VALUE_UNITS
    let values${k}_${v} = right_across(VALUES + ${k} * 16 * VALUE_STRIDE + ${v} * 2, VALUE_STRIDE);
#repeat i ROW_UNITS
    result${i}_${v} = multiply_add(weights${i}_${k}, values${k}_${v}, result${i}_${v}, lane);
#end
#end
#end
  }

#repeat i ROW_UNITS
  total${i} += subgroupShuffleXor(total${i}, 1u);
  total${i} += subgroupShuffleXor(total${i}, 2u);
  total${i} += exp(sink(batch) - peak${i});
#if SPLIT
  if (lane % 4 == 0) {
#repeat r 2
    store_totals(batch, query + (${i} * 2 + ${r}) * QUADS, vec2(peak${i}[${r}], total${i}[${r}]));
#end
  }
#end
#repeat v VALUE_UNITS
#repeat r 2
  store(batch, query + (${i} * 2 + ${r}) * QUADS, ${v} * 4 + gathered_vector(lane),
        normalize_by(gather_row(rows_of(result${i}_${v})[${r}], lane), total${i}[${r}]));
#end
#end
#end
}
