// A bitonic network over each TILE slots. A slot holds a key, and the position that breaks ties.
var<workgroup> slots: array<vec2<u32>, ${SLOTS}>;

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let first_tile = group_index(id) * (${SLOTS} / ${TILE});
  for (var slot = thread; slot < ${SLOTS}; slot += ${THREADS}) {
    let tile = min(first_tile + slot / ${TILE}, ${TILES} - 1);
    let position = tile % ${RUNS} * ${TILE} + slot % ${TILE};
    slots[slot] = vec2(key(tile / ${RUNS}, position), position);
  }
  workgroupBarrier();
  for (var sorted = 1u; sorted < ${TILE}; sorted *= 2) {
    for (var gap = sorted; gap > 0; gap /= 2) {
      // The first step compares mirror images, so that every run rises.
      let partner = select(gap, 2 * gap - 1, gap == sorted);
      for (var pair = thread; pair < ${SLOTS} / 2; pair += ${THREADS}) {
        let low = 2 * pair - (pair & (gap - 1));
        let a = slots[low];
        let b = slots[low ^ partner];
        if (b.x < a.x || (b.x == a.x && b.y < a.y)) {
          slots[low] = b;
          slots[low ^ partner] = a;
        }
      }
      workgroupBarrier();
    }
  }
  for (var slot = thread; slot < ${SLOTS}; slot += ${THREADS}) {
    let tile = first_tile + slot / ${TILE};
    if (tile < ${TILES} && slot % ${TILE} < ${KEPT}) {
      store(tile * ${KEPT} + slot % ${TILE}, slots[slot]);
    }
  }
}
