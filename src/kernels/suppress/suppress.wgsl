// One workgroup walks each row. One thread finds the next live item; all strike out its conflicts.
var<workgroup> live: array<atomic<u32>, ${WORDS}>;
var<workgroup> next: u32;

fn is_live(item: u32) -> bool {
  return ((atomicLoad(&live[item / 32]) >> (item % 32)) & 1) != 0;
}

fn first_live(start: u32) -> u32 {
  for (var item = start; item < ${ITEMS}; item = (item | 31) + 1) {
    let rest = atomicLoad(&live[item / 32]) >> (item % 32);
    if (rest != 0) {
      return item + countTrailingZeros(rest);
    }
  }
  return ${ITEMS};
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let row = group_index(id);
  if (row >= ${GROUPS}) {
    return;
  }
  for (var word = thread; word * 32 < ${ITEMS}; word += ${THREADS}) {
    atomicStore(&live[word], 0u);
  }
  workgroupBarrier();
  for (var item = thread; item < ${ITEMS}; item += ${THREADS}) {
    atomicOr(&live[item / 32], u32(eligible(row, item)) << (item % 32));
  }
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
  for (var item = thread; item < ${ITEMS}; item += ${THREADS}) {
    store(row, item, u32(item < decided && is_live(item)));
  }
}
