// Each thread finds one element of two merged runs, by bisecting for how many of the elements
// before it come from the left run. The left run wins ties, since its positions are lower.
@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let item = group_index(id) * ${THREADS} + thread;
  if (item >= ${COUNT}) {
    return;
  }
  let rank = item % ${KEPT};
  let left = item / ${KEPT} % ${RUNS} * 2;
  let row = item / ${KEPT} / ${RUNS};
  var low = rank - min(rank, ${LENGTH});
  var high = min(rank, ${LENGTH});
  while (low < high) {
    let middle = (low + high) / 2;
    if (key(row, run(row, left, middle)) <= key(row, run(row, left + 1, rank - 1 - middle))) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  let a = run(row, left, min(low, ${LENGTH} - 1));
  let b = run(row, left + 1, min(rank - low, ${LENGTH} - 1));
  let from_left = rank - low >= ${LENGTH} || (low < ${LENGTH} && key(row, a) <= key(row, b));
  store(item, vec2(0, select(b, a, from_left)));
}
