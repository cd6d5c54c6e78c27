// Opens the loop over slabs: the registers go to workgroup memory and the next slab is requested.
// With two buffers, a slab's writes cannot meet the reads of the one before, which saves a barrier.
#repeat i A_LOADS
  var a${i} = Loaded();
#end
#repeat i B_LOADS
  var b_${i} = Loaded();
#end
  {
    let next = 0u;
#include matmul/prefetch.wgsl
  }
  for (var slab = 0u; slab < ${SLABS}; slab++) {
    let a_start = slab % ${BUFFERS} * A_SIZE;
    let b_start = ${BUFFERS} * A_SIZE + slab % ${BUFFERS} * B_SIZE;
#if !DOUBLE
    workgroupBarrier();
#end
#repeat i A_LOADS
    if (has_item(thread, ${i}, ${A_LINES} * ${A_VECTORS})) {
      put_a(a_start, line_of(thread, ${i}, ${A_VECTORS}), vector_of(thread, ${i}, ${A_VECTORS}), a${i});
    }
#end
#repeat i B_LOADS
    if (has_item(thread, ${i}, ${B_LINES} * ${B_VECTORS})) {
      put_b(b_start, line_of(thread, ${i}, ${B_VECTORS}), vector_of(thread, ${i}, ${B_VECTORS}), b_${i});
    }
#end
    workgroupBarrier();
    let next = slab + 1;
    if (next < ${SLABS}) {
#include matmul/prefetch.wgsl
    }
