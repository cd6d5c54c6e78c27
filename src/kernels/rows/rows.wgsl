// LANES threads share a row. Where CACHED, each keeps its part of the row in registers.
var<workgroup> partial: array<f32, ${THREADS}>;
var<workgroup> gathered: array<f32, ${THREADS} / ${FAN_IN}>;

alias Chunk = ${CHUNK};

// The accessors take a chunk in the first four lanes and the statistics in the last.
fn bundle(chunk: Chunk, statistics: vec4<f32>) -> array<vec4<f32>, 2> {
  return array(vec4<f32>(chunk), statistics);
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let lane = thread % ${LANES};
  let first = thread - lane;
  let wanted = group_index(id) * (${THREADS} / ${LANES}) + thread / ${LANES};
  let row = min(wanted, ${ROWS} - 1);
  var statistics = vec4<f32>();
#repeat i CACHED
  var x${i} = Chunk();
  if (lane + ${i} * ${LANES} < ${CHUNKS}) {
    x${i} = load(row, lane + ${i} * ${LANES});
  }
#end

#repeat s STAGES
  {
    var total = neutral${s}();
#repeat i CACHED
    if (lane + ${i} * ${LANES} < ${CHUNKS}) {
      total = combine${s}(vec2(total, term${s}(bundle(x${i}, statistics))));
    }
#end
#if !CACHED
    for (var chunk = lane; chunk < ${CHUNKS}; chunk += ${LANES}) {
      total = combine${s}(vec2(total, term${s}(bundle(load(row, chunk), statistics))));
    }
#end
    // Two levels, so two barriers however many lanes there are.
    const SPAN = ${LANES} / ${FAN_IN};
    partial[thread] = total;
    workgroupBarrier();
    if (lane < SPAN) {
      for (var i = 1u; i < ${FAN_IN}; i++) {
        total = combine${s}(vec2(total, partial[thread + i * SPAN]));
      }
      gathered[first / ${FAN_IN} + lane] = total;
    }
    workgroupBarrier();
    total = gathered[first / ${FAN_IN}];
    for (var i = 1u; i < SPAN; i++) {
      total = combine${s}(vec2(total, gathered[first / ${FAN_IN} + i]));
    }
    statistics[${s}] = total;
  }
#end

  if (wanted >= ${ROWS}) {
    return;
  }
#repeat i CACHED
  if (lane + ${i} * ${LANES} < ${CHUNKS}) {
    store(row, lane + ${i} * ${LANES}, bundle(x${i}, statistics));
  }
#end
#if !CACHED
  for (var chunk = lane; chunk < ${CHUNKS}; chunk += ${LANES}) {
    store(row, chunk, bundle(load(row, chunk), statistics));
  }
#end
}
