// Merging in workgroup memory. An element is a key, and the position that breaks ties.
const BLOCK = ${THREADS}u * ${EACH};
var<workgroup> slots: array<vec2<u32>, BLOCK + BLOCK / 16>;

// Padded, against bank conflicts.
fn slot_of(at: u32) -> u32 {
  return at + at / 16;
}

fn precedes(a: vec2<u32>, b: vec2<u32>) -> bool {
  return a.x < b.x || (a.x == b.x && a.y <= b.y);
}

// Merges the slots from `start` to `split` with those from there to `end`, in place. Each thread
// fills its own EACH slots, and all of them call this, with a barrier before.
fn merge_slots(thread: u32, start: u32, split: u32, end: u32) {
  let rank = min(thread * ${EACH}, end) - start;
  var low = rank - min(rank, end - split);
  var high = min(rank, split - start);
  while (low < high) {
    let middle = (low + high) / 2;
    if (precedes(slots[slot_of(start + middle)], slots[slot_of(split + rank - 1 - middle)])) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  var from_left = start + low;
  var from_right = split + rank - low;
  var a = slots[slot_of(min(from_left, BLOCK - 1))];
  var b = slots[slot_of(min(from_right, BLOCK - 1))];
#repeat i EACH
  let takes_left${i} = from_left < split && (from_right >= end || precedes(a, b));
  let next${i} = select(b, a, takes_left${i});
  from_left += u32(takes_left${i});
  from_right += u32(!takes_left${i});
  let refill${i} = slots[slot_of(min(select(from_right, from_left, takes_left${i}), BLOCK - 1))];
  a = select(a, refill${i}, takes_left${i});
  b = select(refill${i}, b, takes_left${i});
#end
  workgroupBarrier();
#repeat i EACH
  slots[slot_of(thread * ${EACH} + ${i})] = next${i};
#end
  workgroupBarrier();
}
