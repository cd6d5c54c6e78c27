// A bit for each item of a row that may yet be kept.
var<workgroup> live: array<atomic<u32>, ${WORDS}>;

fn is_live(item: u32) -> bool {
  return ((atomicLoad(&live[item / 32]) >> (item % 32)) & 1) != 0;
}

// A barrier must follow.
fn mark_eligible(row: u32, thread: u32) {
  for (var word = thread; word * 32 < ${ITEMS}; word += ${THREADS}) {
    atomicStore(&live[word], 0u);
  }
  workgroupBarrier();
  for (var item = thread; item < ${ITEMS}; item += ${THREADS}) {
    atomicOr(&live[item / 32], u32(eligible(row, item)) << (item % 32));
  }
}

// The first from `start` on, or ITEMS.
fn first_live(start: u32) -> u32 {
  for (var item = start; item < ${ITEMS}; item = (item | 31) + 1) {
    let rest = atomicLoad(&live[item / 32]) >> (item % 32);
    if (rest != 0) {
      return item + countTrailingZeros(rest);
    }
  }
  return ${ITEMS};
}

// The items below `decided` that are still live are those kept.
fn store_kept(row: u32, thread: u32, decided: u32) {
  for (var item = thread; item < ${ITEMS}; item += ${THREADS}) {
    store(row, item, u32(item < decided && is_live(item)));
  }
}
