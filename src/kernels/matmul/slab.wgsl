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
    if (${THREADS} <= ${A_LINES} * ${A_VECTORS} || thread < ${A_LINES} * ${A_VECTORS}) {
      put_a(a_start, (thread + ${i} * ${THREADS}) / ${A_VECTORS}, thread % ${A_VECTORS}, a${i});
    }
#end
#repeat i B_LOADS
    if (${THREADS} <= ${B_LINES} * ${B_VECTORS} || thread < ${B_LINES} * ${B_VECTORS}) {
      put_b(b_start, (thread + ${i} * ${THREADS}) / ${B_VECTORS}, thread % ${B_VECTORS}, b_${i});
    }
#end
    workgroupBarrier();
    let next = slab + 1;
    if (next < ${SLABS}) {
#include matmul/prefetch.wgsl
    }
