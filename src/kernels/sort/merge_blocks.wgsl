// A workgroup makes one block of two merged runs. It finds which part of each run falls in that
// block, and merges those parts in workgroup memory. An element is a key and its position.
const BLOCK = ${THREADS}u * ${EACH};
const MOST_ROUNDS = 8u;

var<workgroup> slots: array<vec2<u32>, BLOCK + BLOCK / 16>;
// For each round of the search and each end of the block: the probes that fell short.
var<workgroup> votes: array<atomic<u32>, 2 * MOST_ROUNDS>;

// Padded, against bank conflicts.
fn slot_of(at: u32) -> u32 {
  return at + at / 16;
}

fn precedes(a: vec2<u32>, b: vec2<u32>) -> bool {
  return a.x < b.x || (a.x == b.x && a.y <= b.y);
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let group = group_index(id);
  if (group >= ${GROUPS}) {
    return;
  }
  let merged = group / ${BLOCKS};
  let row = merged / ${RUNS};
  let left = merged % ${RUNS} * 2;
  let first = group % ${BLOCKS} * BLOCK;
  let count = min(BLOCK, ${KEPT} - first);
  if (thread < 2 * MOST_ROUNDS) {
    atomicStore(&votes[thread], 0u);
  }
  workgroupBarrier();

  // How many elements of the left run come before each end. Reads are slow, so each round makes
  // PROBES of them at once, and leaves fewer than `step` candidates beyond `taken`.
  let ends = vec2(first, first + count);
  let most = min(ends, vec2(${LENGTH}));
  var taken = ends - most;
  var step = ${LENGTH} + 1;
  for (var round = 0u; step > 1; round++) {
    step = (step + ${PROBES} - 1) / ${PROBES};
    if (thread < 2 * ${PROBES}) {
      let upper = thread >= ${PROBES};
      let probe = select(taken.x, taken.y, upper) + (thread % ${PROBES} + 1) * step - 1;
      if (probe < select(most.x, most.y, upper)) {
        let rival = select(ends.x, ends.y, upper) - 1 - probe;
        if (precedes(keyed(row, left, probe), keyed(row, left + 1, rival))) {
          atomicAdd(&votes[2 * round + u32(upper)], 1u);
        }
      }
    }
    workgroupBarrier();
    taken += step * vec2(atomicLoad(&votes[2 * round]), atomicLoad(&votes[2 * round + 1]));
  }

  // The left run's part fills the slots below `lefts`, and the right run's the rest.
  let lefts = taken.y - taken.x;
#repeat i EACH
  let at${i} = min(thread + ${i} * ${THREADS}, count - 1);
  let read${i} = keyed(row, left + u32(at${i} >= lefts), select(taken.x + at${i}, first - taken.x + at${i} - lefts, at${i} >= lefts));
#end
#repeat i EACH
  slots[slot_of(thread + ${i} * ${THREADS})] = read${i};
#end
  workgroupBarrier();

  let rank = min(thread * ${EACH}, count);
  var from_left = rank - min(rank, count - lefts);
  var high = min(rank, lefts);
  while (from_left < high) {
    let middle = (from_left + high) / 2;
    if (precedes(slots[slot_of(middle)], slots[slot_of(lefts + rank - 1 - middle)])) {
      from_left = middle + 1;
    } else {
      high = middle;
    }
  }
  var from_right = lefts + rank - from_left;
  var a = slots[slot_of(min(from_left, BLOCK - 1))];
  var b = slots[slot_of(min(from_right, BLOCK - 1))];
#repeat i EACH
  let takes_left${i} = from_left < lefts && (from_right >= count || precedes(a, b));
  let next${i} = select(b, a, takes_left${i});
  from_left += u32(takes_left${i});
  from_right += u32(!takes_left${i});
  let refill${i} = slots[slot_of(min(select(from_right, from_left, takes_left${i}), BLOCK - 1))];
  a = select(a, refill${i}, takes_left${i});
  b = select(refill${i}, b, takes_left${i});
#end
  workgroupBarrier();

  // Back through the slots, so that neighbouring threads write neighbouring elements.
#repeat i EACH
  slots[slot_of(thread * ${EACH} + ${i})] = next${i};
#end
  workgroupBarrier();
  for (var at = thread; at < count; at += ${THREADS}) {
    store(merged * ${KEPT} + first + at, slots[slot_of(at)]);
  }
}
