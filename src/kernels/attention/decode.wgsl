// One query of HEADS heads that share their keys, over one split of those keys. Each thread scores
// one key of a block. Then it weighs 8 columns of the values of its slot's keys; every slot keeps a
// softmax of its own, and they meet only at the end.
#include attention/softmax.wgsl
const SLOTS = ${THREADS}u / ${VALUE_OCTETS};
const QUADS = ${VALUE_OCTETS}u * 2;

var<workgroup> queries: array<vec4<f32>, ${HEADS} * ${OCTETS} * 2>;
var<workgroup> scores: array<f32, ${HEADS} * ${THREADS}>;
var<workgroup> sums: array<vec4<f32>, ${HEADS} * SLOTS * QUADS>;
var<workgroup> statistics: array<vec2<f32>, ${HEADS} * SLOTS>;

fn score_block(family: u32, thread: u32, first_key: u32, end: u32) {
  let key = min(first_key + thread, end - 1);
#repeat o OCTETS
  let key${o} = load_key(family, key, ${o});
#end
  workgroupBarrier();
#repeat h HEADS
  {
    var product = vec4<f32>();
#repeat o OCTETS
    product += key${o}[0] * queries[(${h} * ${OCTETS} + ${o}) * 2];
    product += key${o}[1] * queries[(${h} * ${OCTETS} + ${o}) * 2 + 1];
#end
    let scored = score(family * ${HEADS} + ${h}, key, dot(product, vec4(1.0)));
    scores[${h} * ${THREADS} + thread] = select(from_bits(0xff800000u), scored, first_key + thread < end);
  }
#end
  workgroupBarrier();
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let group = group_index(id);
  if (group >= ${GROUPS}) {
    return;
  }
  let family = group / ${SPLITS};
  let split = group % ${SPLITS};
  let slot = thread / ${VALUE_OCTETS};
  let octet = thread % ${VALUE_OCTETS};
  let range = key_range(family * ${HEADS});
  let share = (max(range.y, range.x) - range.x + ${SPLITS} - 1) / ${SPLITS};
  let begin = range.x + split * share;
  let end = min(begin + share, range.y);
  if (thread < ${HEADS} * ${OCTETS}) {
    let query = load_query(family * ${HEADS} + thread / ${OCTETS}, 0, thread % ${OCTETS});
    queries[thread * 2] = query[0];
    queries[thread * 2 + 1] = query[1];
  }
#repeat h HEADS
  var peak${h} = LOWEST;
  var total${h} = 0.0;
  var low${h} = vec4<f32>();
  var high${h} = vec4<f32>();
#end

  for (var first_key = begin; first_key < end; first_key += ${THREADS}) {
    for (var round = 0u; round < ${ROUNDS}; round++) {
      let first = round * ${ROUND_KEYS} * SLOTS + slot;
      // These reads are in flight together with those of the keys.
#repeat k ROUND_KEYS
      let value${k} = load_value(family, min(first_key + first + ${k} * SLOTS, end - 1), octet);
#end
      if (round == 0) {
        score_block(family, thread, first_key, end);
      }
#repeat h HEADS
      {
        var peak = peak${h};
#repeat k ROUND_KEYS
        let score${k} = scores[${h} * ${THREADS} + first + ${k} * SLOTS];
        peak = max(peak, score${k});
#end
        let fade = exp(peak${h} - peak);
        peak${h} = peak;
        total${h} *= fade;
        low${h} *= fade;
        high${h} *= fade;
#repeat k ROUND_KEYS
        let weight${k} = exp(score${k} - peak);
        total${h} += weight${k};
        low${h} += value${k}[0] * weight${k};
        high${h} += value${k}[1] * weight${k};
#end
      }
#end
    }
  }

#repeat h HEADS
  sums[(${h} * ${THREADS} + thread) * 2] = low${h};
  sums[(${h} * ${THREADS} + thread) * 2 + 1] = high${h};
  if (octet == 0) {
    statistics[${h} * SLOTS + slot] = vec2(peak${h}, total${h});
  }
#end
  workgroupBarrier();
  if (thread >= ${HEADS} * QUADS) {
    return;
  }
  let head = thread / QUADS;
  let quad = thread % QUADS;
  var peak = LOWEST;
  for (var s = 0u; s < SLOTS; s++) {
    peak = max(peak, statistics[head * SLOTS + s].x);
  }
  var sum = vec4<f32>();
  var total = 0.0;
  for (var s = 0u; s < SLOTS; s++) {
    let own = statistics[head * SLOTS + s];
    let fade = exp(own.x - peak);
    total += own.y * fade;
    sum += sums[(head * SLOTS + s) * QUADS + quad] * fade;
  }
  let batch = family * ${HEADS} + head;
#if SPLIT
  store(batch, split, quad, sum);
  if (quad == 0) {
    store(batch, split, QUADS, vec4(peak, total, 0, 0));
  }
#else
  store(batch, 0, quad, normalize_by(sum, total + exp(sink(batch) - peak)));
#end
}
