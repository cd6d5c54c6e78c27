// Starts the reads of the left operand's slab `next`.
#repeat i A_LOADS
    let place${i} = place_of(thread + ${i} * ${THREADS});
#repeat r A_TOGETHER
    let a${i}_${r} = fetch_operand_a(batch, row_tile, next, place${i}.x + ${r} * QUADS, place${i}.y);
#end
#end
