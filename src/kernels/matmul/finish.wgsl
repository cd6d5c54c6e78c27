// Takes each fragment's `total` through the epilogue, whose reads all start first.
  let first_row = row_tile * ${ROWS} + row + lane / 4;
  let first_vector = (column_tile * ${COLUMNS} + column) / ${STORED} + lane % 4;
#repeat i ROW_UNITS
#repeat r 2
#repeat v STORES
  let fetched${i}_${r}_${v} = fetch_store(batch, first_row + (${i} * 2 + ${r}) * QUADS, first_vector + ${v} * 4);
#end
#end
#end
  // A loop keeps few copies of the epilogue, which would otherwise be most of the time to compile.
  for (var turn = 0u; turn < ${ROW_UNITS} * 2; turn++) {
    var values = array<vec4<f32>, ${COLUMN_UNITS}>();
#repeat v STORES
    var words${v} = Words_store();
#end
    switch (turn) {
#repeat i ROW_UNITS
#repeat r 2
      case ${i}u * 2 + ${r}: {
#repeat j COLUMN_UNITS
        values[${j}] = total${i}_${j}[${r}];
#end
#repeat v STORES
        words${v} = fetched${i}_${r}_${v};
#end
      }
#end
#end
      default: {}
    }
#repeat v STORES
#if STORES_OCTETS
    let value${v} = array(values[2 * ${v}], values[2 * ${v} + 1]);
#else
    let value${v} = values[${v}];
#end
    store(batch, first_row + turn * QUADS, first_vector + ${v} * 4, value${v}, words${v});
#end
  }
