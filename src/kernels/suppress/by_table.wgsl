// One workgroup walks each row, a word of 32 items at a time. One thread settles that word among
// its own items; all strike out the later ones that conflict with those it kept.
#include suppress/live.wgsl
var<workgroup> next_item: u32;
var<workgroup> own_conflicts: array<vec4<u32>, 8>;

// Keeps up to `room` of a word's live items.
fn settle(word: u32, room: u32) -> u32 {
  let candidates = atomicLoad(&live[word]);
  var kept = 0u;
#repeat q 8
  let quad${q} = own_conflicts[${q}];
#repeat i 4
  kept |= select(0u, candidates & (1u << (${q} * 4 + ${i})), (quad${q}[${i}] & kept) == 0);
#end
#end
  while (countOneBits(kept) > room) {
    kept ^= 1u << firstLeadingBit(kept);
  }
  return kept;
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let row = group_index(id);
  if (row >= ${GROUPS}) {
    return;
  }
  mark_eligible(row, thread);
  var room = limit();
  var decided = 0u;
  loop {
    workgroupBarrier();
    if (thread == 0) {
      next_item = select(u32(${ITEMS}), first_live(decided), room > 0);
    }
    let item = workgroupUniformLoad(&next_item);
    if (item >= ${ITEMS}) {
      break;
    }
    let word = item / 32;
    decided = word * 32 + 32;
    if (thread < 8) {
      own_conflicts[thread] = conflicts(row, word, word * 8 + thread);
    }
    workgroupBarrier();
    if (thread == 0) {
      atomicStore(&live[word], settle(word, room));
    }
    workgroupBarrier();
    let kept = atomicLoad(&live[word]);
    room -= countOneBits(kept);
    for (var quad = decided / 4 + thread; quad * 4 < ${ITEMS}; quad += ${THREADS}) {
      let struck = min(conflicts(row, word, quad) & vec4(kept), vec4(1u));
      let bits = struck.x | (struck.y << 1) | (struck.z << 2) | (struck.w << 3);
      if (bits != 0) {
        atomicAnd(&live[quad / 8], ~(bits << (quad % 8 * 4)));
      }
    }
  }
  store_kept(row, thread, decided);
}
