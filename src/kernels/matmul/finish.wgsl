// Takes each fragment's `total` through the epilogue, whose reads all start first.
  let first_row = row_tile * ${ROWS} + row + lane / 4;
  let first_vector = (column_tile * ${COLUMNS} + column) / 4 + gathered_vector(lane);
#repeat i ROW_UNITS
#repeat r 2
#repeat j COLUMN_UNITS
  let fetched${i}_${r}_${j} = fetch_store(batch, first_row + (${i} * 2 + ${r}) * QUADS, first_vector + ${j} * 4);
#end
#end
#end
  // A loop keeps few copies of the epilogue, which would otherwise be most of the time to compile.
  for (var turn = 0u; turn < ${ROW_UNITS} * 2; turn++) {
#repeat j COLUMN_UNITS
    var values${j} = vec4<f32>();
    var words${j} = Words_store();
#end
    switch (turn) {
#repeat i ROW_UNITS
#repeat r 2
      case ${i}u * 2 + ${r}: {
#repeat j COLUMN_UNITS
        values${j} = total${i}_${j}[${r}];
        words${j} = fetched${i}_${r}_${j};
#end
      }
#end
#end
      default: {}
    }
#repeat j COLUMN_UNITS
    store(batch, first_row + turn * QUADS, first_vector + ${j} * 4, gather_row(values${j}, lane), words${j});
#end
  }
