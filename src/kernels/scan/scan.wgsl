// LANES threads share each line. Each totals its own span, learns the total of the spans before
// it, and then walks its span again.
#if SHARED
var<workgroup> totals: array<${SCALAR}, ${THREADS}>;
#end

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  // Neighbouring threads take neighbouring lines.
  const LINES_PER_GROUP = ${THREADS} / ${LANES};
  let line = group_index(id) * LINES_PER_GROUP + thread % LINES_PER_GROUP;
  let lane = thread / LINES_PER_GROUP;
  let begin = lane * ${SPAN};
  let end = select(0u, min(begin + ${SPAN}, ${LENGTH}), line < ${LINES});
  var running = neutral();
#if SHARED
  var total = neutral();
  for (var at = begin; at < end; at++) {
    total = combine(${PAIR}(total, element(line, at)));
  }
  totals[thread] = total;
  workgroupBarrier();
  for (var reach = 1u; reach < ${LANES}; reach *= 2) {
    if (lane >= reach) {
      total = combine(${PAIR}(totals[thread - reach * LINES_PER_GROUP], total));
    }
    workgroupBarrier();
    totals[thread] = total;
    workgroupBarrier();
  }
  if (lane > 0) {
    running = totals[thread - LINES_PER_GROUP];
  }
#end
  for (var at = begin; at < end; at++) {
    running = combine(${PAIR}(running, element(line, at)));
    store(line, at, running);
  }
}
