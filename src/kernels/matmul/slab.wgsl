// Opens the loop over slabs: the registers go to workgroup memory and the next slab is requested.
#repeat i A_LOADS
  var a${i} = Words_operand_a();
#end
#repeat i B_LOADS
  var b_${i} = Words_operand_b();
#end
  {
    let next = 0u;
#include matmul/prefetch.wgsl
  }
  for (var slab = 0u; slab < ${SLABS}; slab++) {
    workgroupBarrier();
#repeat i A_LOADS
    if (has_item(thread, ${i}, ${A_LINES} * ${A_VECTORS})) {
      let line = line_of(thread, ${i}, ${A_VECTORS});
      let vector = vector_of(thread, ${i}, ${A_VECTORS});
      put_a(line, vector, operand_a(batch, row_tile, slab, line, vector, a${i}));
    }
#end
#repeat i B_LOADS
    if (has_item(thread, ${i}, ${B_LINES} * ${B_VECTORS})) {
      let line = line_of(thread, ${i}, ${B_VECTORS});
      let vector = vector_of(thread, ${i}, ${B_VECTORS});
      put_b(line, vector, operand_b(batch, column_tile, slab, line, vector, b_${i}));
    }
#end
    workgroupBarrier();
#if GUARDS_READS
    let next = slab + 1;
    if (next < ${SLABS}) {
#include matmul/prefetch.wgsl
    }
#else
    let next = min(slab + 1, ${SLABS} - 1);
#include matmul/prefetch.wgsl
#end
