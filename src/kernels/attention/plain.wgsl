// Attention with an online softmax. 16 x 8 threads: each has ROWS queries, 4 of a block's 32 keys,
// and QUADS vectors of the result.
#include attention/softmax.wgsl

// In vec4.
const KEY_VECTORS = ${DEPTH}u / 4;
const QUADS_OUT = ${VALUE_DEPTH}u / 4;
const KEY_STRIDE = KEY_VECTORS + 1;

var<workgroup> queries: array<vec4<f32>, ${QUERIES} * KEY_STRIDE>;
// Each block's keys, then its values.
var<workgroup> tile: array<vec4<f32>, 32 * max(KEY_STRIDE, QUADS_OUT)>;
var<workgroup> weights: array<vec4<f32>, ${QUERIES} * 9>;
var<workgroup> exchange: array<f32, ${QUERIES} * 8>;

// As `sum + m * v`, which takes five instructions a lane where this takes four.
fn multiply_add(m: mat4x4<f32>, v: vec4<f32>, sum: vec4<f32>) -> vec4<f32> {
  return sum + m[0] * v.x + m[1] * v.y + m[2] * v.z + m[3] * v.w;
}

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let group = group_index(id);
  if (group >= ${GROUPS}) {
    return;
  }
  let batch = group / ${QUERY_BLOCKS};
  let first_query = group % ${QUERY_BLOCKS} * ${QUERIES};
  let x = thread % 8;
  let blocks = visible_blocks(batch, group % ${QUERY_BLOCKS});
#repeat i KEY_LOADS
  let key_item${i} = min(thread + ${i} * 128, 32 * KEY_VECTORS - 1);
  var key${i} = Words_load_key();
#end
  if (blocks.x < blocks.y) {
    let next = blocks.x;
#include attention/fetch_keys.wgsl
  }
  for (var item = thread; item < ${QUERIES} * KEY_VECTORS; item += 128) {
    queries[item / KEY_VECTORS * KEY_STRIDE + item % KEY_VECTORS] = load_query(batch, first_query + item / KEY_VECTORS, item % KEY_VECTORS);
  }
#repeat r ROWS
  let row${r} = thread / 8 + ${r} * 16;
  var peak${r} = LOWEST;
  var total${r} = 0.0;
#repeat q QUADS
  var result${r}_${q} = vec4<f32>();
#end
#end

  for (var block = blocks.x; block < blocks.y; block++) {
    workgroupBarrier();
    // Interleaved, so that the 8 threads of a row read different banks.
#repeat i KEY_LOADS
    {
      let key = key_item${i} / KEY_VECTORS;
      let vector = key_item${i} % KEY_VECTORS;
      tile[(key % 4 * 8 + key / 4) * KEY_STRIDE + vector] = load_key(batch, block * 32 + key, vector, key${i});
    }
#end
#repeat q QUADS
#repeat h 2
    let value${q}_${h} = load_value(batch, block * 32 + thread / 8 + ${h} * 16, x + ${q} * 8);
#end
#end
    workgroupBarrier();
#repeat r ROWS
    var score${r} = vec4<f32>();
#end
    for (var d = 0u; d < KEY_VECTORS; d++) {
      let keys = transpose(mat4x4(tile[x * KEY_STRIDE + d], tile[(x + 8) * KEY_STRIDE + d],
                                  tile[(x + 16) * KEY_STRIDE + d], tile[(x + 24) * KEY_STRIDE + d]));
#repeat r ROWS
      score${r} = multiply_add(keys, queries[row${r} * KEY_STRIDE + d], score${r});
#end
    }
#repeat r ROWS
    score${r} = score(batch, first_query + row${r}, block * 8 + x, score${r});
    exchange[row${r} * 8 + x] = largest(score${r});
#end
    workgroupBarrier();

#repeat q QUADS
#repeat h 2
    tile[(thread / 8 + ${h} * 16) * QUADS_OUT + x + ${q} * 8] = value${q}_${h};
#end
#end
    let next = block + 1;
    if (next < blocks.y) {
#include attention/fetch_keys.wgsl
    }
#repeat r ROWS
    {
      var peak = peak${r};
#repeat i 8
      peak = max(peak, exchange[row${r} * 8 + ${i}]);
#end
      let fade = exp(peak${r} - peak);
      let weight = exp(score${r} - peak);
      peak${r} = peak;
      total${r} = total${r} * fade + dot(weight, vec4(1.0));
      weights[row${r} * 9 + x] = weight;
#repeat q QUADS
      result${r}_${q} *= fade;
#end
    }
#end
    workgroupBarrier();
    for (var k = 0u; k < 8; k++) {
#repeat q QUADS
      let at${q} = k * 4 * QUADS_OUT + x + ${q} * 8;
      let values${q} = mat4x4(tile[at${q}], tile[at${q} + QUADS_OUT], tile[at${q} + 2 * QUADS_OUT], tile[at${q} + 3 * QUADS_OUT]);
#repeat r ROWS
      result${r}_${q} = multiply_add(values${q}, weights[row${r} * 9 + k], result${r}_${q});
#end
#end
    }
  }

#repeat r ROWS
  exchange[row${r} * 8 + x] = total${r};
#end
  workgroupBarrier();
#repeat r ROWS
  total${r} = exp(sink(batch) - peak${r});
#repeat i 8
  total${r} += exchange[row${r} * 8 + ${i}];
#end
#if SPLIT
  if (x == 0) {
    store_totals(batch, first_query + row${r}, vec2(peak${r}, total${r}));
  }
#end
#repeat q QUADS
  store(batch, first_query + row${r}, x + ${q} * 8, normalize_by(result${r}_${q}, total${r}));
#end
#end
}
