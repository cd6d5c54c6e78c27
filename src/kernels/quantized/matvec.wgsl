// A team of LANES threads shares the depth of ROWS rows by 4 columns of each matrix.
const PARTS = ${LANES}u / ${SUBGROUP};
const QUADS_PER_WORD = 8u / ${BITS};

var<workgroup> partial: array<vec4<f32>, ${THREADS} / ${SUBGROUP} * ${ROWS} * ${MATRICES}>;
#if NORMALIZES
var<workgroup> partial_squares: array<f32, ${THREADS} / ${SUBGROUP} * ${ROWS}>;
#end

// Four codes less their zero. Each stays where it is in its half of the word, under an exponent
// that gives its lowest bit the value 1, which is exact and needs no conversion.
fn decode(word: u32, zero: f32) -> vec4<f32> {
  let bit = vec4(0u, 1u, 2u, 3u) * ${BITS}u;
  let place = bit % vec4(16u);
  let exponent = (vec4(150u) - place) << vec4(23u);
  let codes = (vec4(word) >> (bit - place)) & (vec4((1u << ${BITS}u) - 1) << place);
  return bitcast<vec4<f32>>(codes | exponent) - (bitcast<vec4<f32>>(exponent) + zero);
}

@compute @workgroup_size(${THREADS})
#if SUBGROUPS
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(subgroup_id) part: u32,
        @builtin(subgroup_invocation_id) member: u32) {
#else
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) part: u32) {
  let member = 0u;
#end
  let group = group_index(id);
  if (group >= ${GROUPS}) {
    return;
  }
  let team = part / PARTS;
  let lane = part % PARTS * ${SUBGROUP} + member;
  let first_row = group % ${ROW_TEAMS} * ${ROWS};
  let quad = group / ${ROW_TEAMS} * (${THREADS} / ${LANES}) + team;
#repeat r ROWS
  var squares${r} = 0.0;
#repeat m MATRICES
  var total${r}_${m} = vec4<f32>();
#end
#end

  for (var chunk = lane; chunk < ${CHUNKS}; chunk += ${LANES}) {
    // All the reads are in flight before the first is needed.
#repeat m MATRICES
#repeat c 4
    let words${m}_${c} = load_words${m}(quad * 4 + ${c}, chunk);
    let scale${m}_${c} = load_scale${m}(quad * 4 + ${c}, chunk);
    let zero${m}_${c} = load_zero${m}(quad * 4 + ${c}, chunk);
#repeat r ROWS
    var sum${r}_${m}_${c} = 0.0;
#end
#end
#end
#repeat r ROWS
    let input${r} = load_input(first_row + ${r}, chunk);
#if NORMALIZES
    let gain${r} = load_gain(first_row + ${r}, chunk);
#end
#end
#repeat k CHUNK_QUADS
    {
      const WORD = ${k}u / QUADS_PER_WORD;
      const SHIFT = ${k}u % QUADS_PER_WORD * 4 * ${BITS};
#repeat r ROWS
#if NORMALIZES
      squares${r} = add_dot(squares${r}, input${r}[${k}], input${r}[${k}]);
      let x${r} = input${r}[${k}] * gain${r}[${k}];
#else
      let x${r} = input${r}[${k}];
#end
#end
#repeat m MATRICES
#repeat c 4
      let codes${m}_${c} = decode(words${m}_${c}[WORD / 4][WORD % 4] >> SHIFT, zero${m}_${c});
#repeat r ROWS
      sum${r}_${m}_${c} = add_dot(sum${r}_${m}_${c}, codes${m}_${c}, x${r});
#end
#end
#end
    }
#end
#repeat r ROWS
#repeat m MATRICES
    total${r}_${m} += vec4(sum${r}_${m}_0, sum${r}_${m}_1, sum${r}_${m}_2, sum${r}_${m}_3) *
                      vec4(scale${m}_0, scale${m}_1, scale${m}_2, scale${m}_3);
#end
#end
  }

#repeat r ROWS
#repeat m MATRICES
#if SUBGROUPS
  total${r}_${m} = subgroupAdd(total${r}_${m});
#end
  if (member == 0) {
    partial[(part * ${ROWS} + ${r}) * ${MATRICES} + ${m}] = total${r}_${m};
  }
#end
#if NORMALIZES
#if SUBGROUPS
  squares${r} = subgroupAdd(squares${r});
#end
  if (member == 0) {
    partial_squares[part * ${ROWS} + ${r}] = squares${r};
  }
#end
#end
  workgroupBarrier();
  if (lane < ${ROWS}) {
    let row = lane;
    var total = array<vec4<f32>, 2>();
    var squares = 0.0;
    for (var p = team * PARTS; p < (team + 1) * PARTS; p++) {
#repeat m MATRICES
      total[${m}] += partial[(p * ${ROWS} + row) * ${MATRICES} + ${m}];
#end
#if NORMALIZES
      squares += partial_squares[p * ${ROWS} + row];
#end
    }
#repeat m MATRICES
    total[${m}] *= norm_factor(squares);
#end
    store(first_row + row, quad, total);
  }
}

fn add_dot(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
