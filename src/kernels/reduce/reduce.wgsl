// LANES threads share each vector of outputs; `gather` gives one step's part of it.
#if SHARED
var<workgroup> partial: array<${VECTOR}, ${THREADS}>;
#end

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  // Neighbouring threads read neighbouring memory: along the window, or across the outputs.
#if FIXED_LANES
  const OUTPUTS = ${THREADS} / ${LANES};
#else
  let OUTPUTS = ${THREADS} / ${LANES};
#end
#if ALONG_WINDOW
  const SPACING = 1;
  let lane = thread % ${LANES};
  let output = group_index(id) * OUTPUTS + thread / ${LANES};
#else
#if FIXED_LANES
  const SPACING = OUTPUTS;
#else
  let SPACING = OUTPUTS;
#end
  let lane = thread / OUTPUTS;
  let output = group_index(id) * OUTPUTS + thread % OUTPUTS;
#end
  var total = neutral();
  if (output < ${COUNT}) {
    for (var step = lane; step < ${STEPS}; step += ${LANES}) {
      total = merge(total, gather(output, step));
    }
  }
#if SHARED
#if FIXED_LANES
  for (var span = ${LANES}u / 2; span > 0; span /= 2) {
#else
  for (var span = ${LANES} / 2; span > 0; span /= 2) {
#end
    if (lane >= span && lane < 2 * span) {
      partial[thread] = total;
    }
    workgroupBarrier();
    if (lane < span) {
      total = merge(total, partial[thread + span * SPACING]);
    }
  }
#end
  if (lane == 0 && output < ${COUNT}) {
    store(output, total);
  }
}

fn merge(a: ${VECTOR}, b: ${VECTOR}) -> ${VECTOR} {
#if WIDE
  return ${VECTOR}(combine(pair(a.x, b.x)), combine(pair(a.y, b.y)), combine(pair(a.z, b.z)), combine(pair(a.w, b.w)));
#else
  return combine(pair(a, b));
#end
}

alias pair = ${PAIR};
