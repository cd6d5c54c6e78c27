// The threads load a slab's vectors in turns. These fold to constants where the counts divide.
fn has_item(thread: u32, turn: u32, items: u32) -> bool {
  return (turn + 1) * ${THREADS} <= items || thread + turn * ${THREADS} < items;
}

fn line_of(thread: u32, turn: u32, vectors: u32) -> u32 {
  return (thread + turn * ${THREADS} % vectors) / vectors + turn * ${THREADS} / vectors;
}

fn vector_of(thread: u32, turn: u32, vectors: u32) -> u32 {
  return (thread + turn * ${THREADS} % vectors) % vectors;
}
