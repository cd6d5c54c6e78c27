// One step of a recurrent layer. LANES threads share out each unit's product with the hidden state.
const LANES = ${LANES}u;
var<workgroup> partial: array<vec4<f32>, ${SEQUENCES} * ${THREADS}>;

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let group = group_index(id);
  if (group >= ${GROUPS}) {
    return;
  }
#if GATED
  // An even turn leaves the gated state in the cell's row, and an odd one multiplies that too.
  let step = ${TURN} / 2;
  let gating = ${TURN} % 2 == 0;
#else
  let step = ${TURN};
#end
  let first_sequence = group % ${SEQUENCE_TILES} * ${SEQUENCES};
  let unit_tile = group / ${SEQUENCE_TILES} % ${UNIT_TILES};
  let direction = group / ${SEQUENCE_TILES} / ${UNIT_TILES};
  // The threads that end the step start their reads now.
  let sequence = first_sequence + thread / ${UNITS};
  let own = unit_tile * ${UNITS} + thread % ${UNITS};
  let ends = thread < ${SEQUENCES} * ${UNITS} && sequence < ${BATCH} && own < ${HIDDEN};
  var words = Words_advance();
  if (ends) {
    words = fetch_advance(step, direction, sequence, own);
  }

  let unit = min(own, ${HIDDEN} - 1);
#repeat s SEQUENCES
  var sum${s} = vec4<f32>();
#end
  for (var chunk = thread / ${UNITS}; chunk < ${CHUNKS}; chunk += LANES) {
    let gates = weights(direction, chunk, unit);
#repeat s SEQUENCES
    let hidden${s} = sources(step, direction, min(first_sequence + ${s}, ${BATCH} - 1), chunk);
#if GATED
    var gated${s} = array<vec4<f32>, 2>();
    if (!gating) {
      gated${s} = gated_sources(direction, min(first_sequence + ${s}, ${BATCH} - 1), chunk);
    }
#repeat k 8
    sum${s} += gates[${k}] * vec4(vec3(hidden${s}[${k} / 4][${k} % 4]), gated${s}[${k} / 4][${k} % 4]);
#end
#else
#repeat k 8
    sum${s} += gates[${k}] * hidden${s}[${k} / 4][${k} % 4];
#end
#end
#end
  }
#repeat s SEQUENCES
  partial[${s} * ${THREADS} + thread] = sum${s};
#end
  workgroupBarrier();
  if (ends) {
    let first = thread / ${UNITS} * ${THREADS} + thread % ${UNITS};
    var total = partial[first];
    for (var lane = 1u; lane < LANES; lane++) {
      total += partial[first + lane * ${UNITS}];
    }
    let next = advance(step, direction, sequence, own, total, words);
#if GATED
    if (gating) {
      store(1, direction, sequence, own, next[1]);
      return;
    }
#else
    store(1, direction, sequence, own, next[1]);
#end
    store(step + 2, direction, sequence, own, next[0]);
    if (step + 1 == ${STEPS}) {
      store(0, direction, sequence, own, next[0]);
    }
  }
}
