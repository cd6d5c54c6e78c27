// A team of LANES threads shares the depth of ROWS rows by COLUMNS columns of each matrix. The
// workgroup prepares the input once for all its teams, PASS chunks at a time.
const PARTS = ${LANES}u / ${SUBGROUP};
const PASS = ${LANES}u * ${STEPS};
const ITEMS = PASS * ${OCTETS};
const WIDTH = ${THREADS}u / ${LANES} * ${COLUMNS};
const SUMS = ${ROWS}u * ${MATRICES} * ${COLUMNS};

var<workgroup> partial: array<f32, ${THREADS} / ${SUBGROUP} * SUMS>;
#if NORMALIZES
var<workgroup> partial_squares: array<f32, ${THREADS} / ${SUBGROUP} * ${ROWS}>;
#end

#if INTEGERS
#include quantized/integer_dot.wgsl
#else
#include quantized/float_dot.wgsl
#end

@compute @workgroup_size(${THREADS})
#if EXACT_SUBGROUPS
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(subgroup_id) part: u32,
        @builtin(subgroup_invocation_id) member: u32) {
#else
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) index: u32) {
  let part = index / ${SUBGROUP};
  let member = index % ${SUBGROUP};
#end
  let group = group_index(id);
  if (group >= ${GROUPS}) {
    return;
  }
  let thread = part * ${SUBGROUP} + member;
  let lane = thread % ${LANES};
  let first_row = group % ${ROW_TEAMS} * ${ROWS};
  let first_column = group / ${ROW_TEAMS} * WIDTH;
  let column = first_column + thread / ${LANES} * ${COLUMNS};
#repeat r ROWS
  var squares${r} = 0.0;
#repeat m MATRICES
#repeat c COLUMNS
  var total${r}_${m}_${c} = 0.0;
#end
#end
#end

  for (var first = 0u; first < ${CHUNKS}; first += PASS) {
    // All the reads are in flight before the first is needed.
#repeat t TURNS
    let item${t} = min(thread + ${t} * ${THREADS}, ITEMS - 1);
#repeat r ROWS
    let input${r}_${t} = fetch_input(first_row + ${r}, first * ${OCTETS} + item${t});
#if NORMALIZES
    let gain${r}_${t} = fetch_gain(first_row + ${r}, first * ${OCTETS} + item${t});
#end
#end
#end
#repeat s STEPS
    let chunk${s} = min(first + ${s} * ${LANES} + lane, ${CHUNKS} - 1);
#repeat m MATRICES
#repeat c COLUMNS
    let words${s}_${m}_${c} = load_words${m}(column + ${c}, chunk${s});
    let block${s}_${m}_${c} = fetch_block${m}(column + ${c}, chunk${s});
#end
#end
#end

    if (first > 0) {
      workgroupBarrier();
    }
#repeat t TURNS
    if ((${t} + 1) * ${THREADS} <= ITEMS || thread + ${t} * ${THREADS} < ITEMS) {
      let octet = first * ${OCTETS} + item${t};
#repeat r ROWS
      var x${r} = input(first_row + ${r}, octet, input${r}_${t});
#if NORMALIZES
      squares${r} += dot(x${r}[0], x${r}[0]) + dot(x${r}[1], x${r}[1]);
      let factor${r} = gain(first_row + ${r}, octet, gain${r}_${t});
      x${r} = array(x${r}[0] * factor${r}[0], x${r}[1] * factor${r}[1]);
#end
      stage(${r} * PASS + item${t} / ${OCTETS}, item${t} % ${OCTETS}, x${r}[0], x${r}[1]);
#end
    }
#end
    workgroupBarrier();

#repeat s STEPS
    {
#repeat m MATRICES
#repeat c COLUMNS
      let scale_and_zero${m}_${c} = block${m}(column + ${c}, chunk${s}, block${s}_${m}_${c});
#repeat r ROWS
      var sum${r}_${m}_${c} = Sum();
#end
#end
#end
#repeat o OCTETS
#repeat r ROWS
      let x${r}_${o} = staged_octet(${r} * PASS + ${s} * ${LANES} + lane, ${o});
#end
#repeat m MATRICES
#repeat c COLUMNS
      let codes${m}_${c}_${o} = decode(
          vec2(words${s}_${m}_${c}[${o} * ${BITS} / 16][${o} * ${BITS} / 4 % 4] >> (${o} * ${BITS} * 8 % 32),
               words${s}_${m}_${c}[${o} * ${BITS} / 16][(${o} * ${BITS} / 4 + 1) % 4]),
          scale_and_zero${m}_${c}.y);
#repeat r ROWS
      sum${r}_${m}_${c} = add_products(sum${r}_${m}_${c}, codes${m}_${c}_${o}, x${r}_${o});
#end
#end
#end
#end
#repeat r ROWS
#repeat m MATRICES
#repeat c COLUMNS
      total${r}_${m}_${c} += scale_and_zero${m}_${c}.x *
          chunk_sum(sum${r}_${m}_${c}, ${r} * PASS + ${s} * ${LANES} + lane, scale_and_zero${m}_${c}.y);
#end
#end
#end
    }
#end
  }

#repeat r ROWS
#repeat m MATRICES
#repeat c COLUMNS
  total${r}_${m}_${c} = part_sum(total${r}_${m}_${c});
  if (member == 0) {
    partial[part * SUMS + (${r} * ${MATRICES} + ${m}) * ${COLUMNS} + ${c}] = total${r}_${m}_${c};
  }
#end
#end
#if NORMALIZES
  squares${r} = part_sum(squares${r});
  if (member == 0) {
    partial_squares[part * ${ROWS} + ${r}] = squares${r};
  }
#end
#end
  workgroupBarrier();
  if (thread < ${ROWS} * WIDTH / 2) {
    let row = thread / (WIDTH / 2);
    let pair = thread % (WIDTH / 2);
    var squares = 0.0;
#if NORMALIZES
    for (var p = 0u; p < ${THREADS} / ${SUBGROUP}; p++) {
      squares += partial_squares[p * ${ROWS} + row];
    }
#end
    var totals = vec4<f32>();
#repeat m MATRICES
#repeat side 2
    totals[${m} * 2 + ${side}] = team_sum(row * ${MATRICES} + ${m}, pair * 2 + ${side});
#end
#end
    store(first_row + row, first_column / 2 + pair, totals * norm_factor(squares));
  }
}

// Over SUBGROUP neighbouring threads, which may be only some of a real subgroup.
fn part_sum(own: f32) -> f32 {
#if EXACT_SUBGROUPS
  return subgroupAdd(own);
#else
  var total = own;
#repeat i SHUFFLES
  total += subgroupShuffleXor(total, 1u << ${i});
#end
  return total;
#end
}

fn team_sum(line: u32, column: u32) -> f32 {
  var total = 0.0;
  for (var p = 0u; p < PARTS; p++) {
    total += partial[(column / ${COLUMNS} * PARTS + p) * SUMS + line * ${COLUMNS} + column % ${COLUMNS}];
  }
  return total;
}
