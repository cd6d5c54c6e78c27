// Matrices whose elements threads can reach, laid out as on NVIDIA's GPUs. Four lanes, a quad, share
// two rows: their own number and that plus QUADS. Lane q of them has columns 2q, 2q + 1, 2q + 8 and
// 2q + 9. A product has 16 columns and a depth of 16. Addresses and strides count vectors of `tiles`.
var<workgroup> tiles: array<vec4<u32>, TILE_VECTORS + ${SPARE_VECTORS}>;

const QUADS = ${SUBGROUP}u / 4;
const TALL = 2 * QUADS;
// A vector from each of a lane's share of 16 lines.
alias Lines = array<vec4<u32>, 16 / QUADS>;

#if IMITATED
// The same in plain WGSL, so that kernels can be tested where the layout is another.
alias Left = vec4<u32>;
alias Sum = mat2x4<f32>;
// Where its elements are, in halves: the first, and the steps to later columns and depths.
struct Right { at: u32, by_column: vec2<u32>, by_depth: vec3<u32> }
alias RightLines = u32;

fn element_of(word: u32, side: u32) -> f32 {
#if BFLOAT16
  return bitcast<f32>(word >> (side * 16) << 16);
#else
  return f32(bitcast<vec2<f16>>(word >> (side * 16)).x);
#end
}

fn left_of(words: vec4<u32>) -> Left {
  return words;
}

fn sum_of(rows: mat2x4<f32>) -> Sum {
  return rows;
}

fn rows_of(sum: Sum) -> mat2x4<f32> {
  return sum;
}

fn half_at(at: u32) -> u32 {
  return (tiles[at / 8][at / 2 % 4] >> (at % 2 * 16)) & 0xffff;
}

fn left_along(at: u32, stride: u32, lane: u32) -> Left {
  let upper = at + lane / 4 * stride;
  let lower = upper + QUADS * stride;
  return vec4(tiles[upper][lane % 4], tiles[lower][lane % 4], tiles[upper + 1][lane % 4], tiles[lower + 1][lane % 4]);
}

fn right_along(at: u32, stride: u32) -> Right {
  return Right(at * 8, vec2(8u, 64u) * stride, vec3(1u, 2u, 8u));
}

fn right_across(at: u32, stride: u32) -> Right {
  return Right(at * 8, vec2(1u, 8u), vec3(8u, 16u, 64u) * stride);
}

fn right_lines_of(lines: Lines, slot: u32, lane: u32) -> RightLines {
  let at = TILE_VECTORS + slot * 64;
  subgroupBarrier();
  for (var line = 0u; line < 16 / QUADS; line++) {
    tiles[at + line * ${SUBGROUP} + lane] = lines[line];
  }
  subgroupBarrier();
  return at;
}

fn right_step(lines: RightLines, step: u32) -> Right {
  return Right(lines * 8 + step * 4, vec2(32u, 256u), vec3(1u, 8u, 2u));
}

fn multiply_add(left: Left, right: Right, sum: Sum, lane: u32) -> Sum {
  let columns = vec2(0u, right.by_column.y).xxyy + (vec2(0u, 1u).xyxy + lane % 4 * 2) * right.by_column.x;
  var total = sum;
  for (var k = 0u; k < 16; k++) {
    let words = subgroupShuffle(select(left.xy, left.zw, k >= 8), lane / 4 * 4 + k / 2 % 4);
    let at = right.at + columns + dot(vec3(k % 2, k / 2 % 4, k / 8), right.by_depth);
    let line = vec4(element_of(half_at(at.x), 0), element_of(half_at(at.y), 0), element_of(half_at(at.z), 0), element_of(half_at(at.w), 0));
    total += mat2x4(line * element_of(words.x, k % 2), line * element_of(words.y, k % 2));
  }
  return total;
}
#else
#if BFLOAT16
// The bridge makes these bf16.
alias Left = coop_mat16x16<f32, A>;
alias Right = coop_mat16x16<f32, B>;
#else
alias Left = coop_mat16x16<f16, A>;
alias Right = coop_mat16x16<f16, B>;
#end
alias Sum = coop_mat16x16<f32, C>;
struct RightLines { first: vec4<u32>, second: vec4<u32> }

// The bridge writes the bodies of these four (patch/fragments.rs).
// The words are of the first row and the second at depth 2q, and then of both at 2q + 8.
fn left_of(words: vec4<u32>) -> Left {
  return Left();
}

// The words are of the quad's column at depths 2q and 2q + 8, and then of the column 8 further on.
fn right_of(words: vec4<u32>) -> Right {
  return Right();
}

fn sum_of(rows: mat2x4<f32>) -> Sum {
  return Sum();
}

fn rows_of(sum: Sum) -> mat2x4<f32> {
  return mat2x4<f32>();
}

#if !BFLOAT16
// WGSL loads matrices only from memory of their own type. For this stand-in, the bridge puts the
// place that is read just before.
var<workgroup> halves: f16;

// From lines that run along the depth, or across it.
fn left_along(at: u32, stride: u32, lane: u32) -> Left {
  let place = tiles[at];
  return coopLoadT<Left>(&halves, stride);
}

fn right_along(at: u32, stride: u32) -> Right {
  let place = tiles[at];
  return coopLoad<Right>(&halves, stride);
}

fn right_across(at: u32, stride: u32) -> Right {
  let place = tiles[at];
  return coopLoadT<Right>(&halves, stride);
}
#end

// From lines of four vectors, which serve two steps. A lane takes its vector's
// elements as they come, so the other operand must have its depths in that order too.
// An imitation keeps them in the spare vectors of `slot`.
fn right_lines_of(lines: Lines, slot: u32, lane: u32) -> RightLines {
  return RightLines(lines[0], lines[1]);
}

fn right_step(lines: RightLines, step: u32) -> Right {
  return right_of(select(vec4(lines.first.xy, lines.second.xy), vec4(lines.first.zw, lines.second.zw), step == 1));
}

fn multiply_add(left: Left, right: Right, sum: Sum, lane: u32) -> Sum {
  return coopMultiplyAdd(left, right, sum);
}
#end

// Where each lane has four neighbours of 16, the position of one of them in the order above.
fn position_of(neighbour: u32) -> u32 {
  return neighbour / 2 % 2 * 8 + neighbour / 4 % 4 * 2 + neighbour % 2;
}

// Exchanges a row's columns for four neighbouring ones, the vector that `gathered_vector` numbers.
fn gather_row(row: vec4<f32>, lane: u32) -> vec4<f32> {
  let odd = lane % 2 == 1;
  let received = subgroupShuffleXor(select(row.zw, row.xy, odd), 1u);
  return select(vec4(row.xy, received), vec4(received, row.zw), odd);
}

fn gathered_vector(lane: u32) -> u32 {
  return lane % 2 * 2 + lane / 2 % 2;
}
