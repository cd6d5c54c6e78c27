// Reads slab `next` into registers, so that its latency hides behind the arithmetic.
#repeat i A_LOADS
      if (has_item(thread, ${i}, ${A_LINES} * ${A_VECTORS})) {
        a${i} = fetch_operand_a(batch, row_tile, next, line_of(thread, ${i}, ${A_VECTORS}), vector_of(thread, ${i}, ${A_VECTORS}));
      }
#end
#repeat i B_LOADS
      if (has_item(thread, ${i}, ${B_LINES} * ${B_VECTORS})) {
        b_${i} = fetch_operand_b(batch, column_tile, next, line_of(thread, ${i}, ${B_VECTORS}), vector_of(thread, ${i}, ${B_VECTORS}));
      }
#end
