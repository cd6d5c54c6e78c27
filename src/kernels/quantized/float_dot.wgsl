// The products of a chunk of codes with the input, in f32.
alias Octet = array<vec4<f32>, 2>;
alias Sum = f32;

// Padded, against bank conflicts.
const STRIDE = ${OCTETS}u * 2 + 1;
var<workgroup> staged: array<vec4<f32>, ${ROWS} * PASS * STRIDE>;

fn stage(chunk: u32, octet: u32, low: vec4<f32>, high: vec4<f32>) {
  staged[chunk * STRIDE + octet * 2] = low;
  staged[chunk * STRIDE + octet * 2 + 1] = high;
}

fn staged_octet(chunk: u32, octet: u32) -> Octet {
  return Octet(staged[chunk * STRIDE + octet * 2], staged[chunk * STRIDE + octet * 2 + 1]);
}

// Four codes less their zero. Each stays where it is in its half of the word, under an exponent
// that gives its lowest bit the value 1, which is exact and needs no conversion.
fn decode_quad(word: u32, zero: f32) -> vec4<f32> {
  let bit = vec4(0u, 1u, 2u, 3u) * ${BITS}u;
  let place = bit % vec4(16u);
  let exponent = (vec4(150u) - place) << vec4(23u);
  let codes = (vec4(word) >> (bit - place)) & (vec4((1u << ${BITS}u) - 1) << place);
  return bitcast<vec4<f32>>(codes | exponent) - (bitcast<vec4<f32>>(exponent) + zero);
}

fn decode(words: vec2<u32>, zero: f32) -> Octet {
  return Octet(decode_quad(words.x, zero),
               decode_quad(words[${BITS} / 8] >> (4 * ${BITS} % 32), zero));
}

fn add_dot(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn add_products(sum: Sum, codes: Octet, x: Octet) -> Sum {
  return add_dot(add_dot(sum, codes[0], x[0]), codes[1], x[1]);
}

fn chunk_sum(sum: Sum, chunk: u32, zero: f32) -> f32 {
  return sum;
}
