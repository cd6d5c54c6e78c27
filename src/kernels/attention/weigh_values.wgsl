// Adds the block's values, by their weights, to the results.
#repeat k KEY_UNITS
    let weights${k} = coopLoadT<Left>(&tile[WEIGHTS + top * WEIGHT_STRIDE + ${k} * ${UNIT} / 4], WEIGHT_STRIDE);
#repeat r ROUNDS
#repeat u ROUND_UNITS
    result${r}_${u} = coopMultiplyAdd(weights${k}, coopLoadT<Right>(
        &tile[VALUES + ${k} * ${UNIT} * VALUE_STRIDE + (${r} * ${ROUND_UNITS} + ${u}) * ${UNIT} / 4], VALUE_STRIDE), result${r}_${u});
#end
#end
#end
