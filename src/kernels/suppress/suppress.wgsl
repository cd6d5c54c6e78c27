// One workgroup walks each row. One thread finds the next live item; all strike out its conflicts.
#include suppress/live.wgsl
var<workgroup> next: u32;

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let row = group_index(id);
  if (row >= ${GROUPS}) {
    return;
  }
  mark_eligible(row, thread);
  var decided = 0u;
  for (var count = 0u; ; count++) {
    workgroupBarrier();
    if (thread == 0) {
      next = select(u32(${ITEMS}), first_live(decided), count < limit());
    }
    let kept = workgroupUniformLoad(&next);
    if (kept >= ${ITEMS}) {
      break;
    }
    decided = kept + 1;
    for (var item = decided + thread; item < ${ITEMS}; item += ${THREADS}) {
      if (is_live(item) && conflict(row, kept, item)) {
        atomicAnd(&live[item / 32], ~(1u << (item % 32)));
      }
    }
  }
  store_kept(row, thread, decided);
}
