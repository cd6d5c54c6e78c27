// Moves what fetch_rows.wgsl has read to `stage`. Spare threads repeat the work of others, since
// a driver would put the loop's reads off until after a branch.
#repeat i A_LOADS
    put(stage, place${i},
#repeat r A_TOGETHER
        operand_a(batch, row_tile, next, place${i}.x + ${r} * QUADS, place${i}.y, a${i}_${r}),
#end
    );
#end
