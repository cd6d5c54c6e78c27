// Sorts each TILE slots: first every thread its own EACH, in registers, and then by merging.
#include sort/slots.wgsl

fn ordered(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
  return select(vec4(b, a), vec4(a, b), precedes(a, b));
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let first_tile = group_index(id) * (BLOCK / ${TILE});
  let own_tile = min(first_tile + thread * ${EACH} / ${TILE}, ${TILES} - 1);
  let first_position = own_tile % ${RUNS} * ${TILE} + thread * ${EACH} % ${TILE};
  var own: array<vec2<u32>, ${EACH}>;
#repeat i EACH
  own[${i}] = vec2(key(own_tile / ${RUNS}, first_position + ${i}), first_position + ${i});
#end
  // Exchanges between neighbours, at even and odd places in turn.
  var pair: vec4<u32>;
#repeat turn EVEN_PAIRS
#repeat i EVEN_PAIRS
  pair = ordered(own[2 * ${i}], own[2 * ${i} + 1]);
  own[2 * ${i}] = pair.xy;
  own[2 * ${i} + 1] = pair.zw;
#end
#repeat i ODD_PAIRS
  pair = ordered(own[2 * ${i} + 1], own[2 * ${i} + 2]);
  own[2 * ${i} + 1] = pair.xy;
  own[2 * ${i} + 2] = pair.zw;
#end
#end
#repeat i EACH
  slots[slot_of(thread * ${EACH} + ${i})] = own[${i}];
#end
  workgroupBarrier();
  for (var sorted = ${EACH}u; sorted < ${TILE}; sorted *= 2) {
    let start = (thread * ${EACH}) & ~(2 * sorted - 1);
    merge_slots(thread, start, start + sorted, start + 2 * sorted);
  }
  for (var at = thread; at < BLOCK; at += ${THREADS}) {
    let tile = first_tile + at / ${TILE};
    if (tile < ${TILES} && at % ${TILE} < ${KEPT}) {
      store(tile * ${KEPT} + at % ${TILE}, slots[slot_of(at)]);
    }
  }
}
