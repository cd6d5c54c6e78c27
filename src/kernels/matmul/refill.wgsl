// Moves slab `coming` of the left operand from registers to its stage, and requests the next.
    let held = min(coming, ${SLABS} - 1);
#repeat i A_LOADS
    if (has_item(thread, ${i}, ${A_LINES} * ${A_VECTORS})) {
      let line = line_of(thread, ${i}, ${A_VECTORS});
      let vector = vector_of(thread, ${i}, ${A_VECTORS});
      tiles[coming % 2 * STAGE + staged_at(line, vector)] = operand_a(batch, row_tile, held, line, vector, a${i});
    }
#end
    let next = min(coming + 1, ${SLABS} - 1);
#include matmul/prefetch.wgsl
