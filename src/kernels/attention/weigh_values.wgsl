// Adds the block's values, by their weights, to the results.
#repeat k KEY_UNITS
    let weights${k} = coopLoadT<Left>(&halves[(WEIGHTS + top * WEIGHT_STRIDE + ${k} * ${UNIT} / 4) * CELLS], WEIGHT_STRIDE * CELLS);
#repeat r ROUNDS
#repeat u ROUND_UNITS
    result${r}_${u} = coopMultiplyAdd(weights${k}, coopLoadT<Right>(
        &halves[(VALUES + ${k} * ${UNIT} * VALUE_STRIDE + (${r} * ${ROUND_UNITS} + ${u}) * ${UNIT} / 4) * CELLS], VALUE_STRIDE * CELLS), result${r}_${u});
#end
#end
#end
