// LANES threads share a row. Where CACHED, each keeps its part of the row in registers.
#if !SUBGROUPS
var<workgroup> partial: array<f32, ${THREADS}>;
#end
var<workgroup> gathered: array<f32, ${STAGES} * ${THREADS} / ${FAN_IN}>;

alias Chunk = ${CHUNK};

// The accessors take a chunk in the first four lanes and the statistics in the last.
fn bundle(chunk: Chunk, statistics: vec4<f32>) -> array<vec4<f32>, 2> {
  return array(vec4<f32>(chunk), statistics);
}

@compute @workgroup_size(${THREADS})
#if EXACT_SUBGROUPS
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(subgroup_id) subgroup: u32,
        @builtin(subgroup_invocation_id) member: u32) {
  let thread = subgroup * ${SUBGROUP} + member;
#else
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let member = thread % ${FAN_IN};
#end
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
    // Two levels: FAN_IN lanes first, then the SPAN results of those.
    const SPAN = ${LANES} / ${FAN_IN};
    let mine = (${s} * ${THREADS} + first) / ${FAN_IN};
#if SUBGROUPS
#repeat i SHUFFLES
    total = combine${s}(vec2(total, subgroupShuffleXor(total, 1u << ${i})));
#end
    if (SPAN > 1 && member == 0) {
      gathered[mine + lane / ${FAN_IN}] = total;
    }
#else
    partial[thread] = total;
    workgroupBarrier();
    if (lane < SPAN) {
      for (var i = 1u; i < ${FAN_IN}; i++) {
        total = combine${s}(vec2(total, partial[thread + i * SPAN]));
      }
      gathered[mine + lane] = total;
    }
#end
    if (SPAN > 1 || ${SUBGROUPS} == 0) {
      workgroupBarrier();
      total = gathered[mine];
      for (var i = 1u; i < SPAN; i++) {
        total = combine${s}(vec2(total, gathered[mine + i]));
      }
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
