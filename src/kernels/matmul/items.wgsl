// The threads load a slab's vectors in turns. These fold to constants where the counts divide.
fn has_item(thread: u32, turn: u32, items: u32) -> bool {
  return (turn + 1) * ${THREADS} <= items || thread + turn * ${THREADS} < items;
}

fn line_of(thread: u32, turn: u32, vectors: u32) -> u32 {
  let line = (thread + turn * ${THREADS} % vectors) / vectors + turn * ${THREADS} / vectors;
  // Eight threads store at once. Padded lines of four vectors share no bank when four apart.
  let spread = (thread / 32 * 8 + thread / 4 % 2 * 4 + thread / 8 % 4) + turn * ${THREADS} / 4;
  return select(line, spread, SPREADS_LINES && vectors == 4);
}

fn vector_of(thread: u32, turn: u32, vectors: u32) -> u32 {
  return (thread + turn * ${THREADS} % vectors) % vectors;
}
