// The products of a chunk of 4- or 8-bit codes with the input, four bytes to an instruction. Each
// chunk of the input becomes integers of LIMBS signed bytes, in a unit that suits its largest.
alias Octet = array<vec2<u32>, ${LIMBS}>;
alias Sum = vec3<i32>;

const SIGNS = vec2(0x80808080u);
// After a chunk's limbs come its unit and its sum, which also pad it against bank conflicts.
const STRIDE = ${OCTETS}u * ${LIMBS} + 1;
var<workgroup> staged: array<vec2<u32>, ${ROWS} * PASS * STRIDE>;

fn stage(chunk: u32, octet: u32, low: vec4<f32>, high: vec4<f32>) {
  // As bits, an infinity or a NaN is the largest, and so is not lost.
  let sizes = max(bitcast<vec4<u32>>(low) << vec4(1u), bitcast<vec4<u32>>(high) << vec4(1u));
  var largest = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
  var sum = dot(low + high, vec4(1.0));
  for (var step = 1u; step < ${OCTETS}; step *= 2) {
    largest = max(largest, subgroupShuffleXor(largest, step));
    sum += subgroupShuffleXor(sum, step);
  }
  // A power of two, which leaves a bit for the sign and one for carries between limbs.
  let exponent = max(largest >> 24u, 32u) - (8 * ${LIMBS} - 3);
  let units = bitcast<f32>((254 - exponent) << 23u);
#if NIBBLES
  let first = vec4(low.xz, high.xz);
  let second = vec4(low.yw, high.yw);
#else
  let first = low;
  let second = high;
#end
  // Unsigned bytes of the sum are the signed bytes of the number, once their top bits are flipped.
  let a = bitcast<vec4<u32>>(vec4<i32>(round(first * units))) + 0x808080u;
  let b = bitcast<vec4<u32>>(vec4<i32>(round(second * units))) + 0x808080u;
#repeat l LIMBS
  staged[chunk * STRIDE + octet * ${LIMBS} + ${l}] =
      vec2(pack4xU8(a >> vec4(8u * ${l})), pack4xU8(b >> vec4(8u * ${l}))) ^ SIGNS;
#end
  if (octet == 0) {
    // Decoding leaves each code at the top of its byte.
    let unit = select((exponent - (8 - ${BITS})) << 23u, 0x7fc00000u, largest >= 0xff000000u);
    staged[chunk * STRIDE + STRIDE - 1] = vec2(unit, bitcast<u32>(sum));
  }
}

fn staged_octet(chunk: u32, octet: u32) -> Octet {
  var x = Octet();
#repeat l LIMBS
  x[${l}] = staged[chunk * STRIDE + octet * ${LIMBS} + ${l}];
#end
  return x;
}

// Eight codes less the middle of their range, as signed bytes.
fn decode(words: vec2<u32>, zero: f32) -> vec2<u32> {
#if NIBBLES
  return (vec2(words.x << 4u, words.x) & vec2(0xf0f0f0f0u)) ^ SIGNS;
#else
  return words ^ SIGNS;
#end
}

fn add_products(sum: Sum, codes: vec2<u32>, x: Octet) -> Sum {
  var result = sum;
#repeat l LIMBS
  result[${l}] = result[${l}] + dot4I8Packed(codes.x, x[${l}].x) + dot4I8Packed(codes.y, x[${l}].y);
#end
  return result;
}

fn chunk_sum(sum: Sum, chunk: u32, zero: f32) -> f32 {
  let unit_and_sum = bitcast<vec2<f32>>(staged[chunk * STRIDE + STRIDE - 1]);
  let whole = f32(sum.x + sum.y * 256) + f32(sum.z) * 65536.0;
  return whole * unit_and_sum.x + (f32(1 << (${BITS} - 1)) - zero) * unit_and_sum.y;
}
