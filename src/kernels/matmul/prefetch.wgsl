// Reads slab `next` into registers, so that its latency hides behind the arithmetic.
#repeat i A_LOADS
      if (${THREADS} <= ${A_LINES} * ${A_VECTORS} || thread < ${A_LINES} * ${A_VECTORS}) {
        a${i} = load_a(batch, row_tile, next, (thread + ${i} * ${THREADS}) / ${A_VECTORS}, thread % ${A_VECTORS});
      }
#end
#repeat i B_LOADS
      if (${THREADS} <= ${B_LINES} * ${B_VECTORS} || thread < ${B_LINES} * ${B_VECTORS}) {
        b_${i} = load_b(batch, column_tile, next, (thread + ${i} * ${THREADS}) / ${B_VECTORS}, thread % ${B_VECTORS});
      }
#end
