// Attention with an online softmax, on matrix units. Each subgroup owns UNIT queries, and PARTS
// threads share each of them. Fragments cannot be scaled by row, so the result is kept in registers.
#include attention/softmax.wgsl
alias Left = coop_mat${UNIT}x${UNIT}<f16, A>;
alias Right = coop_mat${UNIT}x${UNIT}<f16, B>;
alias Sum = coop_mat${UNIT}x${UNIT}<f32, C>;

const OCTETS = ${DEPTH}u / 8;
const VALUE_OCTETS = ${VALUE_DEPTH}u / 8;
// In vec4.
const KEY_STRIDE = OCTETS * 2 + 2;
const VALUE_STRIDE = VALUE_OCTETS * 2 + 2;
const WEIGHT_STRIDE = ${KEYS}u / 4 + 2;
const SUM_STRIDE = ${KEYS}u / 4 + 1;

// Holds the queries at first, then each block's keys.
var<workgroup> tile: array<vec4<f16>, ${QUERIES} * KEY_STRIDE>;
var<workgroup> values: array<vec4<f16>, ${KEYS} * VALUE_STRIDE>;
// These have a line for each query, which only its subgroup uses.
var<workgroup> weights: array<vec4<f16>, ${QUERIES} * WEIGHT_STRIDE>;
var<workgroup> sums: array<vec4<f32>, ${QUERIES} * SUM_STRIDE>;
var<workgroup> exchange: array<f32, ${THREADS}>;

fn put_line(item: u32, loaded: vec4<u32>) {
  let at = item / OCTETS * KEY_STRIDE + item % OCTETS * 2;
  tile[at] = bitcast<vec4<f16>>(loaded.xy);
  tile[at + 1] = bitcast<vec4<f16>>(loaded.zw);
}

fn put_value(item: u32, loaded: vec4<u32>) {
  let at = item / VALUE_OCTETS * VALUE_STRIDE + item % VALUE_OCTETS * 2;
  values[at] = bitcast<vec4<f16>>(loaded.xy);
  values[at + 1] = bitcast<vec4<f16>>(loaded.zw);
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
  let blocks = visible_blocks(batch, group % ${QUERY_BLOCKS});

#repeat i KEY_LOADS
  let key_item${i} = min(thread + ${i} * ${THREADS}, ${KEYS} * OCTETS - 1);
  var key${i} = vec4<u32>();
#end
#repeat i VALUE_LOADS
  let value_item${i} = min(thread + ${i} * ${THREADS}, ${KEYS} * VALUE_OCTETS - 1);
  var value${i} = vec4<u32>();
#end
  {
    let next = blocks.x;
#include attention/prefetch.wgsl
  }
#repeat i QUERY_LOADS
  {
    let item = min(thread + ${i} * ${THREADS}, ${QUERIES} * OCTETS - 1);
    put_line(item, load_query(batch, first_query + item / OCTETS, item % OCTETS));
  }
#end
  workgroupBarrier();
#repeat d DEPTH_UNITS
  let query${d} = coopLoadT<Left>(&tile[top * KEY_STRIDE + ${d} * ${UNIT} / 4], KEY_STRIDE);
#end
  var peak = LOWEST;
  var total = 0.0;
#repeat r ROUNDS
#repeat o ROUND_OCTETS
#repeat h 2
  var result${r}_${o}_${h} = vec4<f32>();
#end
#end
#end

  for (var block = blocks.x; block < blocks.y; block++) {
    workgroupBarrier();
#repeat i KEY_LOADS
    put_line(key_item${i}, key${i});
#end
#repeat i VALUE_LOADS
    put_value(value_item${i}, value${i});
#end
    workgroupBarrier();
    let next = block + 1;
#include attention/prefetch.wgsl

#repeat k KEY_UNITS
    {
      var sum = Sum();
#repeat d DEPTH_UNITS
      sum = coopMultiplyAdd(query${d}, coopLoad<Right>(&tile[${k} * ${UNIT} * KEY_STRIDE + ${d} * ${UNIT} / 4], KEY_STRIDE), sum);
#end
      coopStoreT(sum, &sums[top * SUM_STRIDE + ${k} * ${UNIT} / 4], SUM_STRIDE);
    }
#end
    subgroupBarrier();

    var new_peak = peak;
#repeat o KEY_OCTETS
#repeat h 2
    let quad${o}_${h} = (${o} * ${PARTS} + part) * 2 + ${h};
    let score${o}_${h} = score(batch, first_query + row, block * (${KEYS} / 4) + quad${o}_${h}, sums[row * SUM_STRIDE + quad${o}_${h}]);
    new_peak = max(new_peak, largest(score${o}_${h}));
#end
#end
    exchange[part * ${QUERIES} + row] = new_peak;
    subgroupBarrier();
#repeat p PARTS
    new_peak = max(new_peak, exchange[${p} * ${QUERIES} + row]);
#end
    let fade = exp(peak - new_peak);
    peak = new_peak;
    total *= fade;
#repeat o KEY_OCTETS
#repeat h 2
    let weight${o}_${h} = exp(score${o}_${h} - peak);
    total += dot(weight${o}_${h}, vec4(1.0));
    weights[row * WEIGHT_STRIDE + quad${o}_${h}] = vec4<f16>(weight${o}_${h});
#end
#end
    subgroupBarrier();
#repeat k KEY_UNITS
    let weights${k} = coopLoadT<Left>(&weights[top * WEIGHT_STRIDE + ${k} * ${UNIT} / 4], WEIGHT_STRIDE);
#end

#repeat r ROUNDS
#repeat u ROUND_UNITS
    {
      var sum = Sum();
#repeat k KEY_UNITS
      sum = coopMultiplyAdd(weights${k}, coopLoadT<Right>(
          &values[${k} * ${UNIT} * VALUE_STRIDE + (${r} * ${ROUND_UNITS} + ${u}) * ${UNIT} / 4], VALUE_STRIDE), sum);
#end
      coopStoreT(sum, &sums[top * SUM_STRIDE + ${u} * ${UNIT} / 4], SUM_STRIDE);
    }
#end
    subgroupBarrier();
#repeat o ROUND_OCTETS
#repeat h 2
    result${r}_${o}_${h} = result${r}_${o}_${h} * fade + sums[row * SUM_STRIDE + (${o} * ${PARTS} + part) * 2 + ${h}];
#end
#end
    subgroupBarrier();
#end
  }

  exchange[part * ${QUERIES} + row] = total;
  subgroupBarrier();
  total = exp(sink(batch) - peak);
#repeat p PARTS
  total += exchange[${p} * ${QUERIES} + row];
#end
#repeat r ROUNDS
#repeat o ROUND_OCTETS
  store(batch, first_query + row, (${r} * ${ROUND_OCTETS} + ${o}) * ${PARTS} + part,
        array(normalize_by(result${r}_${o}_0, total), normalize_by(result${r}_${o}_1, total)));
#end
#end
}
