// The column that a quad reads for line `first` + lane / 4 of the right operand. This order leaves
// each lane with the sums of STORED neighbouring columns.
fn column_in(first: u32, lane: u32) -> u32 {
  const RUN = 4 * ${STORED}u;
  let line = first % 8 + lane / 4;
  return first / RUN * RUN + first % RUN / 8 * 2 + line / 2 * ${STORED} + line % 2;
}
