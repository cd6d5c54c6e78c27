// The weights are the left operand, a column of them in each of its rows. In a pass, each quad of
// lanes takes four chunks of two columns, and the PARTS subgroups take neighbouring chunks.
#include fragments.wgsl

const TILE_VECTORS = 1u;
const WIDTH = ${UNITS} * TALL;
// Padded, against bank conflicts.
const STRIDE = WIDTH + 4;
const PAIRS = 16u / ${BITS};
var<workgroup> partial: array<f32, ${MATRICES} * ${PARTS} * ${ROWS} * STRIDE>;
#if NORMALIZES
var<workgroup> partial_squares: array<f32, ${PARTS} * ${ROWS}>;
#end

// A code from each half of the word. It stays where it is in its byte, under an exponent that gives
// its lowest bit the value 1, so only the scale rounds.
fn weight_pair(word: u32, pair: u32, scale_and_zero: vec2<f16>) -> u32 {
  let place = pair * ${BITS} % 8;
  let exponents = ((25 - place) << 10) * 0x10001;
  let codes = (word >> (pair * ${BITS} - place)) & ((((1u << ${BITS}) - 1) << place) * 0x10001);
  let zeros = bitcast<vec2<f16>>(exponents) + scale_and_zero.y;
  return bitcast<u32>((bitcast<vec2<f16>>(codes | exponents) - zeros) * scale_and_zero.x);
}

@compute @workgroup_size(${PARTS} * ${SUBGROUP})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32) {
  // Spelled out: the validator takes any call as non-uniform, which matrix operations forbid.
  let group = id.y * ${GROUPS_PER_ROW} + id.x + ${FIRST_GROUP};
  if (group >= ${GROUPS}) {
    return;
  }
  let part = subgroup % ${PARTS};
  let first_row = group % ${ROW_TILES} * ${ROWS};
  let first_column = group / ${ROW_TILES} * WIDTH;
  let column = first_column + lane / 4;
  let own = part * 4 + lane % 4;
#repeat m MATRICES
#repeat u UNITS
  var sum${m}_${u} = Sum();
#repeat r 2
  var words${m}_${u}_${r} = load_words${m}(column + (${u} * 2 + ${r}) * QUADS, min(own, ${CHUNKS} - 1));
  var block${m}_${u}_${r} = fetch_block${m}(column + (${u} * 2 + ${r}) * QUADS, min(own, ${CHUNKS} - 1));
#end
#end
#end

  // The input is rounded to halves, so it must be normalised first, while the weights are on their way.
#repeat l LINES
  let row${l} = ${l} * QUADS + lane / 4;
  var factor${l} = 0.0;
#if NORMALIZES
  for (var turn = 0u; turn < ${PASSES}; turn++) {
    factor${l} += dot(squares(first_row + row${l}, turn * ${PARTS} * 4 + own), vec4(1.0));
  }
  factor${l} += subgroupShuffleXor(factor${l}, 1u);
  factor${l} += subgroupShuffleXor(factor${l}, 2u);
  if (lane % 4 == 0) {
    partial_squares[part * ${ROWS} + row${l}] = factor${l};
  }
  workgroupBarrier();
  factor${l} = 0.0;
#repeat p PARTS
  factor${l} += partial_squares[${p} * ${ROWS} + row${l}];
#end
  factor${l} = norm_factor(factor${l});
#end
#end

  for (var turn = 0u; turn < ${PASSES}; turn++) {
    let chunk = turn * ${PARTS} * 4 + own;
#repeat o OCTETS
    var lines${o} = Lines();
#repeat l LINES
    lines${o}[${l}] = input${o}(first_row + row${l}, chunk, factor${l});
#end
#end
    let coming = min(min(turn + 1, ${PASSES} - 1) * ${PARTS} * 4 + own, ${CHUNKS} - 1);
#repeat m MATRICES
#repeat u UNITS
#repeat r 2
    let codes${m}_${u}_${r} = words${m}_${u}_${r};
    let factors${m}_${u}_${r} = vec2<f16>(block${m}(column + (${u} * 2 + ${r}) * QUADS, min(chunk, ${CHUNKS} - 1), block${m}_${u}_${r}));
    words${m}_${u}_${r} = load_words${m}(column + (${u} * 2 + ${r}) * QUADS, coming);
    block${m}_${u}_${r} = fetch_block${m}(column + (${u} * 2 + ${r}) * QUADS, coming);
#end
#end
#end
#repeat o OCTETS
    let right${o} = right_lines_of(lines${o}, part, lane);
#repeat s 2
#repeat m MATRICES
#repeat u UNITS
    {
      var weights = vec4<u32>();
#repeat p 2
      const PAIR${p} = ${o}u * 4 + ${s} * 2 + ${p};
#repeat r 2
      weights[${p} * 2 + ${r}] = weight_pair(codes${m}_${u}_${r}[PAIR${p} / PAIRS / 4][PAIR${p} / PAIRS % 4], PAIR${p} % PAIRS, factors${m}_${u}_${r});
#end
#end
      sum${m}_${u} = multiply_add(left_of(weights), right_step(right${o}, ${s}), sum${m}_${u}, lane);
    }
#end
#end
#end
#end
  }

#repeat m MATRICES
#repeat u UNITS
  let total${m}_${u} = rows_of(sum${m}_${u});
#repeat r 2
#repeat h HALVES
#repeat side 2
  partial[((${m} * ${PARTS} + part) * ${ROWS} + ${h} * 8 + lane % 4 * 2 + ${side}) * STRIDE + (${u} * 2 + ${r}) * QUADS + lane / 4] = total${m}_${u}[${r}][${h} * 2 + ${side}];
#end
#end
#end
#end
#end
  workgroupBarrier();
  for (var item = thread; item < ${ROWS} * WIDTH / 2; item += ${PARTS} * ${SUBGROUP}) {
    let at = item / (WIDTH / 2) * STRIDE + item % (WIDTH / 2) * 2;
    var totals = vec4<f32>();
#repeat m MATRICES
#repeat side 2
#repeat p PARTS
    totals[${m} * 2 + ${side}] += partial[at + (${m} * ${PARTS} + ${p}) * ${ROWS} * STRIDE + ${side}];
#end
#end
#end
    store(first_row + item / (WIDTH / 2), first_column / 2 + item % (WIDTH / 2), totals);
  }
}
