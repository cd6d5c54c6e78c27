// Each thread takes its outputs through as many steps as they ask for.
@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let output = group_index(id) * ${THREADS} + thread;
  if (output >= ${COUNT}) {
    return;
  }
  var total = neutral();
  let steps = step_count(output);
  for (var step = 0u; step < steps; step++) {
    total = accumulate(output, step, total);
  }
  store(output, total);
}
