// Starts the reads of the right operand's first slab, which go straight to the lanes that need them.
#repeat j COLUMN_UNITS
#repeat r LINES_EACH
  let column${j}_${r} = column_in(column + ${j} * 16 + ${r} * QUADS, lane);
#repeat c CHUNKS
  var b_${c}_${j}_${r} = fetch_operand_b(batch, column_tile, 0, column${j}_${r}, ${c} * 4 + lane % 4);
#end
#end
#end
