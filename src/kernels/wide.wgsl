// Part of functions.wgsl: 64-bit integers as vec2(low word, high word).
fn join_u64(low: u32, high: u32) -> vec2<u32> {
  return vec2(low, high);
}

fn join_i64(low: u32, high: u32) -> vec2<u32> {
  return vec2(low, high);
}

fn sign_extend(x: i32) -> vec2<u32> {
  return vec2(u32(x), u32(x >> 31));
}

fn add_64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let sum = a + b;
  return vec2(sum.x, sum.y + u32(sum.x < a.x));
}

fn sub_64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn mul_64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let p = vec2(a.x & 0xffff, a.x >> 16);
  let q = vec2(b.x & 0xffff, b.x >> 16);
  let first = p.y * q.x + ((p.x * q.x) >> 16);
  let second = p.x * q.y + (first & 0xffff);
  return vec2(a.x * b.x, p.y * q.y + (first >> 16) + (second >> 16) + a.x * b.y + a.y * b.x);
}

fn negate_64(x: vec2<u32>, wanted: bool) -> vec2<u32> {
  return select(x, sub_64(vec2(0u), x), wanted);
}

fn abs_i64(x: vec2<u32>) -> vec2<u32> {
  return negate_64(x, i32(x.y) < 0);
}

fn less_u64(a: vec2<u32>, b: vec2<u32>) -> bool {
  return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

fn less_i64(a: vec2<u32>, b: vec2<u32>) -> bool {
  return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y);
}

fn shl_64(x: vec2<u32>, count: u32) -> vec2<u32> {
  let n = count & 31;
  let shifted = vec2(x.x << n, (x.y << n) | ((x.x >> 1) >> (31 - n)));
  return select(shifted, vec2(0, shifted.x), (count & 32) != 0);
}

fn shr_u64(x: vec2<u32>, count: u32) -> vec2<u32> {
  let n = count & 31;
  let shifted = vec2((x.x >> n) | ((x.y << 1) << (31 - n)), x.y >> n);
  return select(shifted, vec2(shifted.y, 0), (count & 32) != 0);
}

fn shr_i64(x: vec2<u32>, count: u32) -> vec2<u32> {
  let fill = vec2(u32(i32(x.y) >> 31));
  return shr_u64(x ^ fill, count) ^ fill;
}

// The quotient, then the remainder.
fn long_division(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
  if (b.y == 0 && (a.y == 0 || b.x == 0)) {
    return vec4(div_u32(a.x, b.x), a.y, rem_u32(a.x, b.x), 0);
  }
  var quotient = a;
  var rest = vec2(0u);
  for (var bit = 0; bit < 64; bit++) {
    rest = shl_64(rest, 1) | vec2(quotient.y >> 31, 0);
    let fits = !less_u64(rest, b);
    rest = select(rest, sub_64(rest, b), fits);
    quotient = shl_64(quotient, 1) | vec2(u32(fits), 0);
  }
  return vec4(quotient, rest);
}

fn div_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return long_division(a, b).xy;
}

fn rem_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return long_division(a, b).zw;
}

fn div_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return negate_64(div_u64(abs_i64(a), abs_i64(b)), i32(a.y ^ b.y) < 0);
}

fn rem_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return negate_64(rem_u64(abs_i64(a), abs_i64(b)), i32(a.y) < 0);
}

// The leading 32 bits, with any others folded into the last, round as all 64 would.
fn u64_to_real(x: vec2<u32>) -> f32 {
  let dropped = 32 - countLeadingZeros(x.y);
  let leading = shr_u64(x, dropped);
  let inexact = any(shl_64(leading, dropped) != x);
  return f32(leading.x | u32(inexact)) * from_bits((127 + dropped) << 23);
}

fn i64_to_real(x: vec2<u32>) -> f32 {
  let magnitude = u64_to_real(abs_i64(x));
  return select(magnitude, -magnitude, i32(x.y) < 0);
}

fn real_to_u64(x: f32) -> vec2<u32> {
  if (x < 4294967296.0) { return vec2(u32(x), 0); }
  let bits = bitcast<u32>(x);
  let places = (bits >> 23) - 150;
  return select(shl_64(vec2((bits & 0x7fffff) | 0x800000, 0), places), vec2(0xffffffffu), places > 40);
}

fn real_to_i64(x: f32) -> vec2<u32> {
  let magnitude = real_to_u64(abs(x));
  let limit = select(vec2(0xffffffffu, 0x7fffffffu), vec2(0u, 0x80000000u), x < 0);
  return select(negate_64(magnitude, x < 0), limit, i32(magnitude.y) < 0);
}
