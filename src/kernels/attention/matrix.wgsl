// Attention with an online softmax, on matrix units. Each subgroup owns UNIT queries, and PARTS
// threads share each of them. Fragments cannot be scaled by row, so the result is kept in registers.
#include attention/softmax.wgsl
alias Left = coop_mat${UNIT}x${UNIT}<f16, A>;
alias Right = coop_mat${UNIT}x${UNIT}<f16, B>;
alias Sum = coop_mat${UNIT}x${UNIT}<f32, C>;
alias Loaded = array<vec4<f16>, 2>;

// In vec4.
const KEY_STRIDE = ${DEPTH}u / 4 + 2;
const VALUE_STRIDE = ${VALUE_DEPTH}u / 4 + 2;
const WEIGHT_STRIDE = ${KEYS}u / 4 + 2;
const SCORE_STRIDE = ${KEYS}u / 4 + 1;
const OCTETS = ${DEPTH}u / 8;
const VALUE_OCTETS = ${VALUE_DEPTH}u / 8;

// Holds the queries at first, then each block's keys and after them its weights.
var<workgroup> tile: array<vec4<f16>, ${QUERIES} * max(KEY_STRIDE, WEIGHT_STRIDE)>;
var<workgroup> values: array<vec4<f16>, ${KEYS} * VALUE_STRIDE>;
var<workgroup> scores: array<vec4<f32>, ${QUERIES} * SCORE_STRIDE>;
var<workgroup> exchange: array<f32, ${THREADS}>;

fn put_line(item: u32, loaded: Loaded) {
  tile[item / OCTETS * KEY_STRIDE + item % OCTETS * 2] = loaded[0];
  tile[item / OCTETS * KEY_STRIDE + item % OCTETS * 2 + 1] = loaded[1];
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32) {
  // Spelled out: the validator takes any call as non-uniform, which matrix operations forbid.
  let group = id.y * ${GROUPS_PER_ROW} + id.x;
  if (group >= ${GROUPS}) {
    return;
  }
  let batch = group / ${QUERY_BLOCKS};
  let first_query = group % ${QUERY_BLOCKS} * ${QUERIES};
  let top = subgroup * ${UNIT};
  let row = top + lane % ${UNIT};
  let part = lane / ${UNIT};

  for (var item = thread; item < ${QUERIES} * OCTETS; item += ${THREADS}) {
    put_line(item, load_query(batch, first_query + item / OCTETS, item % OCTETS));
  }
  workgroupBarrier();
#repeat d DEPTH_UNITS
  let query${d} = coopLoadT<Left>(&tile[top * KEY_STRIDE + ${d} * ${UNIT} / 4], KEY_STRIDE);
#end
  var peak = LOWEST;
  var total = 0.0;
#repeat r ROUNDS
#repeat q ROUND_QUADS
  var result${r}_${q} = vec4<f32>();
#end
#end

  let blocks = visible_blocks(batch, group % ${QUERY_BLOCKS});
  for (var block = blocks.x; block < blocks.y; block++) {
    let first_key = block * ${KEYS};
    // All the reads are in flight before the first is needed.
#repeat i KEY_LOADS
    let key_item${i} = min(thread + ${i} * ${THREADS}, ${KEYS} * OCTETS - 1);
    let key${i} = load_key(batch, first_key + key_item${i} / OCTETS, key_item${i} % OCTETS);
#end
#repeat i VALUE_LOADS
    let value_item${i} = min(thread + ${i} * ${THREADS}, ${KEYS} * VALUE_OCTETS - 1);
    let value${i} = load_value(batch, first_key + value_item${i} / VALUE_OCTETS, value_item${i} % VALUE_OCTETS);
#end
    workgroupBarrier();
#repeat i KEY_LOADS
    put_line(key_item${i}, key${i});
#end
#repeat i VALUE_LOADS
    values[value_item${i} / VALUE_OCTETS * VALUE_STRIDE + value_item${i} % VALUE_OCTETS * 2] = value${i}[0];
    values[value_item${i} / VALUE_OCTETS * VALUE_STRIDE + value_item${i} % VALUE_OCTETS * 2 + 1] = value${i}[1];
#end
    workgroupBarrier();

#repeat k KEY_UNITS
    {
      var sum = Sum();
#repeat d DEPTH_UNITS
      sum = coopMultiplyAdd(query${d}, coopLoad<Right>(&tile[${k} * ${UNIT} * KEY_STRIDE + ${d} * ${UNIT} / 4], KEY_STRIDE), sum);
#end
      coopStoreT(sum, &scores[top * SCORE_STRIDE + ${k} * ${UNIT} / 4], SCORE_STRIDE);
    }
#end
    workgroupBarrier();

    var new_peak = peak;
#repeat q KEY_QUADS
    let score${q} = score(batch, first_query + row, first_key / 4 + ${q} * ${PARTS} + part,
                          scores[row * SCORE_STRIDE + ${q} * ${PARTS} + part]);
    new_peak = max(new_peak, largest(score${q}));
#end
    exchange[part * ${QUERIES} + row] = new_peak;
    workgroupBarrier();
#repeat p PARTS
    new_peak = max(new_peak, exchange[${p} * ${QUERIES} + row]);
#end
    let fade = exp(peak - new_peak);
    peak = new_peak;
    total *= fade;
#repeat q KEY_QUADS
    let weight${q} = exp(score${q} - peak);
    total += dot(weight${q}, vec4(1.0));
    tile[row * WEIGHT_STRIDE + ${q} * ${PARTS} + part] = vec4<f16>(weight${q});
#end

#repeat r ROUNDS
    workgroupBarrier();
    {
#repeat k KEY_UNITS
      let weights${k} = coopLoadT<Left>(&tile[top * WEIGHT_STRIDE + ${k} * ${UNIT} / 4], WEIGHT_STRIDE);
#end
#repeat u ROUND_UNITS
      var sum${u} = Sum();
#repeat k KEY_UNITS
      sum${u} = coopMultiplyAdd(weights${k}, coopLoadT<Right>(
          &values[${k} * ${UNIT} * VALUE_STRIDE + (${r} * ${ROUND_UNITS} + ${u}) * ${UNIT} / 4], VALUE_STRIDE), sum${u});
#end
      coopStoreT(sum${u}, &scores[top * SCORE_STRIDE + ${u} * ${UNIT} / 4], SCORE_STRIDE);
#end
    }
    workgroupBarrier();
#repeat q ROUND_QUADS
    result${r}_${q} = result${r}_${q} * fade + scores[row * SCORE_STRIDE + ${q} * ${PARTS} + part];
#end
#end
  }

  exchange[part * ${QUERIES} + row] = total;
  workgroupBarrier();
  total = exp(sink(batch) - peak);
#repeat p PARTS
  total += exchange[${p} * ${QUERIES} + row];
#end
#repeat r ROUNDS
#repeat q ROUND_QUADS
  store(batch, first_query + row, (${r} * ${ROUND_QUADS} + ${q}) * ${PARTS} + part, normalize_by(result${r}_${q}, total));
#end
#end
}
