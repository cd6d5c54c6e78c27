// An odd turn runs a leg of steps. Each workgroup has a tile of units, and polls the history until
// the other tiles' values replace PENDING. A value is its own flag, so no fence is needed.
//
// Nothing promises that workgroups run side by side, so one that runs out of patience leaves. In
// the even turn that follows, the first tile's workgroup computes whatever is still PENDING, with
// the same code and so the same bits. That turn also fills the next leg with PENDING.
const PENDING = 0xffffffffu;  // a NaN, which results exchange for another
var<workgroup> sources: array<f32, ${WORDS} * ${THREADS}>;
var<workgroup> partial: array<vec4<f32>, ${SEQUENCES} * ${THREADS}>;
var<workgroup> missed_step: u32;

// Puts the hidden state before `step` in `sources`. Gives false if a part of it did not come.
fn receive(step: u32, direction: u32, first_sequence: u32, thread: u32, patience: u32) -> bool {
  for (var polls = 1u;; polls++) {
    var most = 0u;
#repeat w WORDS
    let word${w} = source_bits(step, direction, first_sequence, thread + ${w} * ${THREADS});
    most = max(most, word${w});
#end
    // The initial state is the user's, and may hold any bits.
    let missing = most == PENDING && step > 0;
    if (!missing || polls >= patience) {
      if (missing) { missed_step = step; }
#repeat w WORDS
      sources[thread + ${w} * ${THREADS}] = bitcast<f32>(word${w});
#end
      break;
    }
  }
  workgroupBarrier();
  return missed_step != step;
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let group = group_index(id);
  if (group >= ${GROUPS}) {
    return;
  }
  // Workgroups that wait for each other are neighbours, and so start together.
  let own_tile = group % ${UNIT_TILES};
  let first_sequence = group / ${UNIT_TILES} % ${SEQUENCE_TILES} * ${SEQUENCES};
  let direction = group / ${UNIT_TILES} / ${SEQUENCE_TILES};
  let lane = thread / ${UNITS};
  let sequence = first_sequence + lane;
  let mends = ${TURN} % 2 == 0;
  let first_step = (max(${TURN}, 1) - 1) / 2 * ${LEG};
  let end_step = min((${TURN} + 1) / 2 * ${LEG}, ${STEPS});
  if (thread == 0) { missed_step = PENDING; }
  workgroupBarrier();

  if (mends) {
    let unit = own_tile * ${UNITS} + thread % ${UNITS};
    let cleared = first_sequence + lane % ${SEQUENCES};
    if (unit < ${HIDDEN} && cleared < ${BATCH}) {
      let next_end = min(end_step + ${LEG}, ${STEPS});
      for (var step = end_step + lane / ${SEQUENCES}; step < next_end; step += ${LANES} / ${SEQUENCES}) {
        store_bits(step + 2, direction, cleared, unit, PENDING);
      }
    }
    if (own_tile > 0 || end_step == 0) {
      return;
    }
    if (receive(end_step, direction, first_sequence, thread, 1)) {
      return;
    }
    workgroupBarrier();
  }

#repeat c CHUNKS
  var gates${c}: array<vec4<f32>, 4>;
#end
  let end_tile = select(own_tile + 1, ${UNIT_TILES}u, mends);
  for (var step = first_step; step < end_step; step++) {
    for (var tile = own_tile; tile < end_tile; tile++) {
      let unit = tile * ${UNITS} + thread % ${UNITS};
      var ends = lane < ${SEQUENCES} && sequence < ${BATCH} && unit < ${HIDDEN};
      if (mends || step == first_step) {
#repeat c CHUNKS
        gates${c} = weights(direction, ${c} * ${LANES} + lane, min(unit, ${HIDDEN} - 1));
#end
        if (ends) { ends = stored_bits(step + 2, direction, sequence, unit) == PENDING; }
      }
      var words = Words_advance();
      if (ends) {
        words = fetch_advance(step, direction, sequence, unit);
      }
      if (!receive(step, direction, first_sequence, thread, ${PATIENCE})) {
        return;
      }
#repeat s SEQUENCES
      var sum${s} = vec4<f32>();
#repeat c CHUNKS
#repeat k 4
      sum${s} += gates${c}[${k}] * sources[${s} * ${SOURCES} + (${c} * ${LANES} + lane) * 4 + ${k}];
#end
#end
      partial[${s} * ${THREADS} + thread] = sum${s};
#end
      workgroupBarrier();
      if (ends) {
        var total = vec4<f32>();
#repeat l LANES
        total += partial[lane * ${THREADS} + ${l} * ${UNITS} + thread % ${UNITS}];
#end
        let next = bitcast<vec2<u32>>(advance(step, direction, sequence, unit, total, words));
        store_bits(step + 2, direction, sequence, unit, min(next[0], PENDING - 1));
        store_bits(1, direction, sequence, unit, next[1]);
        if (step + 1 == ${STEPS}) {
          store_bits(0, direction, sequence, unit, next[0]);
        }
      }
      // A relay needs no fence, only that its idle threads do not poll yet.
      if (mends) { storageBarrier(); } else { workgroupBarrier(); }
    }
  }
}
