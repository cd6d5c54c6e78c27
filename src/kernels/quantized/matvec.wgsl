// A team of LANES threads shares the depth of ROWS rows by 4 * QUADS columns of each matrix.
const PARTS = ${LANES}u / ${SUBGROUP};
const SUMS = ${ROWS}u * ${QUADS};
const QUADS_PER_WORD = 8u / ${BITS};

var<workgroup> partial: array<vec4<f32>, ${THREADS} / ${SUBGROUP} * SUMS * ${MATRICES}>;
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
  let first_quad = (group / ${ROW_TEAMS} * (${THREADS} / ${LANES}) + team) * ${QUADS};
#repeat r ROWS
  var squares${r} = 0.0;
#repeat m MATRICES
#repeat q QUADS
  var total${r}_${m}${q} = vec4<f32>();
#end
#end
#end

  for (var chunk = lane; chunk < ${CHUNKS}; chunk += ${LANES}) {
    // All the reads are in flight before the first is needed.
#repeat m MATRICES
#repeat q QUADS
#repeat c 4
    let words${m}${q}_${c} = load_words${m}((first_quad + ${q}) * 4 + ${c}, chunk);
    let scale${m}${q}_${c} = load_scale${m}((first_quad + ${q}) * 4 + ${c}, chunk);
    let zero${m}${q}_${c} = load_zero${m}((first_quad + ${q}) * 4 + ${c}, chunk);
#repeat r ROWS
    var sum${r}_${m}${q}_${c} = 0.0;
#end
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
#repeat q QUADS
#repeat c 4
      let codes${m}${q}_${c} = decode(words${m}${q}_${c}[WORD / 4][WORD % 4] >> SHIFT, zero${m}${q}_${c});
#repeat r ROWS
      sum${r}_${m}${q}_${c} = add_dot(sum${r}_${m}${q}_${c}, codes${m}${q}_${c}, x${r});
#end
#end
#end
#end
    }
#end
#repeat r ROWS
#repeat m MATRICES
#repeat q QUADS
    total${r}_${m}${q} += vec4(sum${r}_${m}${q}_0, sum${r}_${m}${q}_1, sum${r}_${m}${q}_2, sum${r}_${m}${q}_3) *
                      vec4(scale${m}${q}_0, scale${m}${q}_1, scale${m}${q}_2, scale${m}${q}_3);
#end
#end
#end
  }

#repeat r ROWS
#repeat m MATRICES
#repeat q QUADS
#if SUBGROUPS
  total${r}_${m}${q} = subgroupAdd(total${r}_${m}${q});
#end
  if (member == 0) {
    partial[(part * SUMS + ${r} * ${QUADS} + ${q}) * ${MATRICES} + ${m}] = total${r}_${m}${q};
  }
#end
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
  if (lane < SUMS) {
    let row = lane / ${QUADS};
    var total = array<vec4<f32>, 2>();
    var squares = 0.0;
    for (var p = team * PARTS; p < (team + 1) * PARTS; p++) {
#repeat m MATRICES
      total[${m}] += partial[(p * SUMS + lane) * ${MATRICES} + ${m}];
#end
#if NORMALIZES
      squares += partial_squares[p * ${ROWS} + row];
#end
    }
#repeat m MATRICES
    total[${m}] *= norm_factor(squares);
#end
    store(first_row + row, first_quad + lane % ${QUADS}, total);
  }
}

fn add_dot(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
