// Moves slab `coming` from registers to its stage, in thirds, and requests the one after it.
    let filled = coming % 2 * (3 * THIRD);
    let held = min(coming, ${SLABS} - 1);
    let next = min(coming + 1, ${SLABS} - 1);
#repeat i A_LOADS
    if ((${i} + 1) * ${THREADS} <= A_ITEMS || a_item${i} < A_ITEMS) {
#repeat r 2
      let line${r} = a_line(a_item${i}) + ${r} * QUADS;
      let thirds${r} = thirds_of(operand_a(batch, row_tile, held, line${r}, thread % 4, a${i}_${r}));
      a${i}_${r} = fetch_operand_a(batch, row_tile, next, line${r}, thread % 4);
#end
#repeat t 3
      tiles[filled + ${t} * THIRD + a_item${i}] = vec4(thirds0[${t}], thirds1[${t}]).xzyw;
#end
    }
#end
#repeat i B_LOADS
    if ((${i} + 1) * ${THREADS} <= B_ITEMS || b_item${i} < B_ITEMS) {
#repeat r 2
      let line${r} = b_line(b_item${i}) + ${r} * 8;
      let thirds${r} = thirds_of(operand_b(batch, column_tile, held, line${r}, thread % 4, b_${i}_${r}));
      b_${i}_${r} = fetch_operand_b(batch, column_tile, next, line${r}, thread % 4);
#end
#repeat t 3
      tiles[filled + ${t} * THIRD + A_ITEMS + b_item${i}] = vec4(thirds0[${t}], thirds1[${t}]);
#end
    }
#end
