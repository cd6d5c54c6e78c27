// A workgroup makes one block of two merged runs. It finds which part of each run falls in that
// block, and merges those parts in workgroup memory.
#include sort/slots.wgsl

const MOST_ROUNDS = 8u;
// For each round of the search and each end of the block: the probes that fell short.
var<workgroup> votes: array<atomic<u32>, 2 * MOST_ROUNDS>;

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
  merge_slots(thread, 0, lefts, count);
  for (var at = thread; at < count; at += ${THREADS}) {
    store(merged * ${KEPT} + first + at, slots[slot_of(at)]);
  }
}
