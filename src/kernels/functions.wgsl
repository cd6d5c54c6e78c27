// The functions that expressions and templates call. A shader gets only those that it uses.
// Each starts a line with `fn`, and calls only functions above it.

fn group_index(id: vec3<u32>) -> u32 {
  return id.y * ${GROUPS_PER_ROW} + id.x + ${FIRST_GROUP};
}

// A compiler that takes all floats for finite drops what leads to a constant infinity or NaN.
fn hidden_bits(bits: u32) -> u32 {
#if ASSUMES_FINITE
  return bits ^ u32(${UNKNOWN_ZERO});
#else
  return bits;
#end
}

fn from_bits(bits: u32) -> f32 {
  return bitcast<f32>(hidden_bits(bits));
}

// By its bits, since compilers may assume that floats are never NaN.
fn is_nan(x: f32) -> bool {
  return (hidden_bits(bitcast<u32>(x)) & 0x7fffffff) > 0x7f800000;
}

fn div_u32(a: u32, b: u32) -> u32 {
  return a / max(b, 1u);
}

fn rem_u32(a: u32, b: u32) -> u32 {
  return a % max(b, 1u);
}

fn div_i32(a: i32, b: i32) -> i32 {
  let quotient = i32(div_u32(u32(abs(a)), u32(abs(b))));
  return select(quotient, -quotient, (a < 0) != (b < 0));
}

fn rem_i32(a: i32, b: i32) -> i32 {
  let rest = i32(rem_u32(u32(abs(a)), u32(abs(b))));
  return select(rest, -rest, a < 0);
}

fn floor_div(a: i32, b: i32) -> i32 {
  let quotient = div_i32(a, b);
  return quotient - i32(quotient * b != a && (a < 0) != (b < 0));
}

fn floor_mod(a: i32, b: i32) -> i32 {
  return a - floor_div(a, b) * b;
}

#if I64
fn join_u64(low: u32, high: u32) -> u64 {
  return u64(low) | (u64(high) << 32);
}

fn join_i64(low: u32, high: u32) -> i64 {
  return i64(join_u64(low, high));
}

fn div_u64(a: u64, b: u64) -> u64 {
  return a / max(b, 1lu);
}

fn rem_u64(a: u64, b: u64) -> u64 {
  return a % max(b, 1lu);
}

fn div_i64(a: i64, b: i64) -> i64 {
  let quotient = i64(div_u64(u64(abs(a)), u64(abs(b))));
  return select(quotient, -quotient, (a < 0) != (b < 0));
}

fn rem_i64(a: i64, b: i64) -> i64 {
  let rest = i64(rem_u64(u64(abs(a)), u64(abs(b))));
  return select(rest, -rest, a < 0);
}
#else
#include wide.wgsl
#end

// By long division of the significands, which is exact however large the quotient.
fn rem_f32(a: f32, b: f32) -> f32 {
  let x = bitcast<u32>(a) & 0x7fffffff;
  let y = bitcast<u32>(b) & 0x7fffffff;
  if (y == 0 || x >= 0x7f800000 || y > 0x7f800000) { return from_bits(0x7fc00000); }
  if (x < y) { return a; }
  let scale = max(y >> 23, 1u);
  let divisor = y - ((scale - 1) << 23);
  var places = max(x >> 23, 1u);
  var rest = (x - ((places - 1) << 23)) % divisor;
  while (places > scale) {
    let step = min(places - scale, 8u);
    rest = (rest << step) % divisor;
    places -= step;
  }
  let magnitude = f32(rest) / 8388608 * bitcast<f32>(scale << 23);
  return bitcast<f32>(bitcast<u32>(magnitude) | (bitcast<u32>(a) & 0x80000000));
}

#include rounded.wgsl

fn low_half(word: u32) -> f16 {
  return bitcast<vec2<f16>>(word).x;
}

fn high_half(word: u32) -> f16 {
  return bitcast<vec2<f16>>(word).y;
}

fn unpack_half(word: u32) -> f32 {
  return unpack2x16float(word).x;
}

fn pack_halves(low: f32, high: f32) -> u32 {
#if F16
  return bitcast<u32>(vec2(f16(low), f16(high)));
#else
  return pack2x16float(vec2(low, high));
#end
}

fn half_bits(x: f32) -> u32 {
  return pack_halves(x, 0.0);
}

// In integers: compilers drop a conversion to f16 and back.
fn round_to_half(x: f32) -> f32 {
  let bits = bitcast<u32>(x);
  let magnitude = bits & 0x7fffffff;
  var rounded = (magnitude + 0xfff + ((magnitude >> 13) & 1)) & 0xffffe000;
  if (magnitude < 0x38800000) {
    rounded = bitcast<u32>(round(abs(x) * 16777216.0) * 5.9604644775390625e-8);
  }
  if (magnitude >= 0x477ff000) {
    rounded = max(magnitude, 0x7f800000u);
  }
  return bitcast<f32>(rounded | (bits & 0x80000000));
}

// x * 2 / pi modulo 4, with 30 bits of fraction. Only 64 bits of 2 / pi matter at each exponent.
fn quarter_turns(x: f32) -> u32 {
  var digits = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u);
  let bits = bitcast<u32>(x);
  let start = ((bits >> 23) & 0xff) - 120;
  let word = start / 32;
  let shift = start % 32;
  let high = (digits[word] << shift) | (digits[word + 1] >> 1 >> (31 - shift));
  let low = ((digits[word + 1] << shift) | (digits[word + 2] >> 1 >> (31 - shift))) >> 12;
  let mantissa = (bits & 0x7fffff) | 0x800000;
  let turns = mantissa * high + (((mantissa >> 12) * low) >> 8) + (((mantissa & 0xfff) * low) >> 20);
  return select(turns, 0 - turns, x < 0);
}

// The sine of x + quarters * pi / 2. The built-in one is specified only within [-pi, pi], and
// only to 2^-11.
fn shifted_sine(x: f32, quarters: i32) -> f32 {
  let turns = round(x * 0.636619772);
  var r = fma(turns, -1.5703125, x);
  r = fma(turns, -4.837512969970703125e-4, r);
  r = fma(turns, -7.54978995489188216e-8, r);
  var quadrant = i32(turns) + quarters;
  if (abs(x) > 8192 && (bitcast<u32>(x) & 0x7f800000) != 0x7f800000) {
    let exact = quarter_turns(x);
    quadrant = i32((exact + (1u << 29)) >> 30) + quarters;
    r = f32(bitcast<i32>(exact << 2)) * 3.6572951981679e-10;
  }
  let s = r * r;
  let sine = r + r * s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s / 362880)));
  let cosine = 1 + s * (-0.5 + s * (1.0 / 24 + s * (-1.0 / 720 + s * (1.0 / 40320 - s / 3628800))));
  let value = select(sine, cosine, (quadrant & 1) != 0);
  return select(value, -value, (quadrant & 2) != 0);
}

fn sin_of(x: f32) -> f32 {
  return shifted_sine(x, 0);
}

fn cos_of(x: f32) -> f32 {
  return shifted_sine(x, 1);
}

// The built-in one gives NaN for large arguments on some drivers.
fn tanh_of(x: f32) -> f32 {
  let s = x * x;
  let near_zero = x + x * s * (-1.0 / 3 + s * (2.0 / 15 + s * (-17.0 / 315 + s * 62.0 / 2835)));
  let e = exp(-2 * abs(x));
  let far = (1 - e) / (1 + e);
  return select(select(far, -far, x < 0), near_zero, s < 0.0625 || is_nan(x));
}

// 1 - erf(|x|), within 1e-7. The exponent is fitted up to 4.5, and keeps falling beyond.
fn erf_tail(x: f32) -> f32 {
  let a = abs(x);
  let high = -0.00129754283 + a * (-0.00112855167 + a * (0.000321199943 + a * -0.0000286190789));
  return exp2(a * (-1.62791014 + a * (-0.918388605 + a * (-0.148638263 + a * (0.0286536161 + a * high)))));
}

// A series near zero keeps the relative error small.
fn erf_of(x: f32) -> f32 {
  let s = x * x;
  let near_zero = x * (1.128379167 + s * (-0.376126389 + s * 0.112837917));
  let far = 1 - erf_tail(x);
  return select(select(far, -far, x < 0), near_zero, s < 0.01);
}

fn erf_plus_one(x: f32) -> f32 {
  let tail = erf_tail(x);
  return select(2 - tail, tail, x < 0);
}

// Threefry-2x32 with 20 rounds (Salmon et al., 2011): random bits from a counter and a key.
fn threefry(counter0: u32, counter1: u32, key0: u32, key1: u32) -> u32 {
  var keys = vec3(key0, key1, key0 ^ key1 ^ 0x1bd11bdau);
  var x = vec2(counter0, counter1) + keys.xy;
  for (var block = 1u; block <= 5; block++) {
    let turns = select(vec4(17u, 29, 16, 24), vec4(13u, 15, 26, 6), block % 2 == 1);
    for (var i = 0; i < 4; i++) {
      x.x += x.y;
      x.y = ((x.y << turns[i]) | (x.y >> (32 - turns[i]))) ^ x.x;
    }
    keys = keys.yzx;
    x += keys.xy + vec2(0, block);
  }
  return x.x;
}
