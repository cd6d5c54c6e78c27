// The products of a chunk of 4- or 8-bit codes with the input, four bytes to an instruction. Each
// chunk of the input becomes 16-bit integers, in a unit that suits its largest.
alias Sum = vec2<i32>;

const SIGNS = vec2(0x80808080u);
const LARGEST = 32000.0;
// After a chunk's octets come its unit and its sum, which also pad it against bank conflicts.
const STRIDE = ${OCTETS}u + 1;
var<workgroup> staged: array<vec4<u32>, ${ROWS} * PASS * STRIDE>;

// Four numbers as a word of low bytes and a word of high bytes, all signed. Adding 1.5 * 2^23
// rounds them into the last bits; adding 128 more carries from a low byte that will be negative.
fn to_bytes(x: vec4<f32>) -> vec2<u32> {
  let bits = bitcast<vec4<u32>>(x + 12583040.0);
  let pairs = (bits.xy & vec2(0xffffu)) | (bits.zw << vec2(16u));
  return vec2(((pairs.x & 0x00ff00ffu) | ((pairs.y << 8u) & 0xff00ff00u)) ^ SIGNS.x,
              ((pairs.x >> 8u) & 0x00ff00ffu) | (pairs.y & 0xff00ff00u));
}

fn stage(chunk: u32, octet: u32, low: vec4<f32>, high: vec4<f32>) {
  let sizes = max(abs(low), abs(high));
  var largest = max(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), 1e-20);
  var sum = dot(low + high, vec4(1.0));
  for (var step = 1u; step < ${OCTETS}; step *= 2) {
    largest = max(largest, subgroupShuffleXor(largest, step));
    sum += subgroupShuffleXor(sum, step);
  }
  let units = LARGEST / largest;
#if NIBBLES
  staged[chunk * STRIDE + octet] =
      vec4(to_bytes(vec4(low.xz, high.xz) * units), to_bytes(vec4(low.yw, high.yw) * units));
#else
  staged[chunk * STRIDE + octet] = vec4(to_bytes(low * units), to_bytes(high * units));
#end
  // Decoding leaves each code at the top of its byte. Integers would hide a NaN or an infinity.
  let unit = bitcast<u32>(largest * (1 / LARGEST / f32(1 << (8 - ${BITS}))));
  let finite = (bitcast<u32>(sum) << 1u) < 0xff000000u;
  if (octet == 0) {
    staged[chunk * STRIDE + ${OCTETS}] = vec4(select(0x7fc00000u, unit, finite), bitcast<u32>(sum), 0, 0);
  }
}

fn staged_octet(chunk: u32, octet: u32) -> vec4<u32> {
  return staged[chunk * STRIDE + octet];
}

// Eight codes less the middle of their range, as signed bytes.
fn decode(words: vec2<u32>, zero: f32) -> vec2<u32> {
#if NIBBLES
  return (vec2(words.x << 4u, words.x) & vec2(0xf0f0f0f0u)) ^ SIGNS;
#else
  return words ^ SIGNS;
#end
}

fn add_products(sum: Sum, codes: vec2<u32>, x: vec4<u32>) -> Sum {
  return Sum(sum.x + dot4I8Packed(codes.x, x.x) + dot4I8Packed(codes.y, x.z),
             sum.y + dot4I8Packed(codes.x, x.y) + dot4I8Packed(codes.y, x.w));
}

fn chunk_sum(sum: Sum, chunk: u32, zero: f32) -> f32 {
  let unit_and_sum = bitcast<vec2<f32>>(staged[chunk * STRIDE + ${OCTETS}].xy);
  return f32(sum.x + sum.y * 256) * unit_and_sum.x + (f32(1 << (${BITS} - 1)) - zero) * unit_and_sum.y;
}
