// LANES threads share each line. Each totals its own span, learns the total of the spans before
// it, and then walks its span again.
#if SHARED
var<workgroup> totals: array<${SCALAR}, ${THREADS}>;
#end

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  // Neighbouring threads read neighbouring memory: along a line, or across the lines.
  const LINES_PER_GROUP = ${THREADS} / ${LANES};
#if CONTIGUOUS
  const SPACING = 1;
  let line = group_index(id) * LINES_PER_GROUP + thread / ${LANES};
  let lane = thread % ${LANES};
#else
  const SPACING = LINES_PER_GROUP;
  let line = group_index(id) * LINES_PER_GROUP + thread % LINES_PER_GROUP;
  let lane = thread / LINES_PER_GROUP;
#end
  let begin = lane * ${SPAN};
  let end = select(0u, min(begin + ${SPAN}, ${VECTORS}), line < ${LINES});
  var running = neutral();
#if SHARED
  var total = neutral();
  for (var at = begin; at < end; at++) {
    total = total_after(line, at, total);
  }
  totals[thread] = total;
  workgroupBarrier();
  for (var reach = 1u; reach < ${LANES}; reach *= 2) {
    if (lane >= reach) {
      total = combine(${PAIR}(totals[thread - reach * SPACING], total));
    }
    workgroupBarrier();
    totals[thread] = total;
    workgroupBarrier();
  }
  if (lane > 0) {
    running = totals[thread - SPACING];
  }
#end
  for (var at = begin; at < end; at++) {
    let next = total_after(line, at, running);
    store(line, at, running);
    running = next;
  }
}
