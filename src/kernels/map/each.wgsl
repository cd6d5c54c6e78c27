// Calls `visit` once for each number below COUNT.
@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let item = group_index(id) * ${THREADS} + thread;
  if (item < ${COUNT}) {
    visit(item);
  }
}
