// Part of functions.wgsl. WGSL lets division, sqrt, exp2 and log2 be some units in the last place
// off, so that a result which should be whole can fall short. These start from the GPU's estimate
// and correct it in integers, because drivers rearrange floating-point arithmetic.

// Correctly rounded, by the remainder of the significands.
fn rounded_quotient(a: f32, b: f32) -> f32 {
  let bits = bitcast<vec3<u32>>(vec3(a, b, a / b));
  let exponents = (bits >> vec3(23u)) & vec3(0xffu);
  let digits = (bits.xy & vec2(0x7fffffu)) | vec2(0x800000u);
  // The estimate may lie across a power of two, so its digits count from the true exponent.
  let below = u32(digits.x < digits.y);
  let estimate = (bits.z & 0x7fffffff) - ((exponents.x + 126 - exponents.y - below) << 23);
  let divisor = i32(digits.y);
  var rest = bitcast<i32>((digits.x << (23 + below)) - estimate * digits.y);
  var steps = i32(f32(rest) / f32(divisor));
  rest -= steps * divisor;
  steps += i32(2 * rest > divisor) - i32(2 * rest < -divisor);
  let normal = all(exponents - vec3(1u) < vec3(254u));
  return bitcast<f32>(bits.z + select(0u, bitcast<u32>(steps), normal));
}

// Correctly rounded, likewise.
fn rounded_sqrt(x: f32) -> f32 {
  let bits = bitcast<u32>(x);
  let exponent = bits >> 23;
  let estimate = bitcast<u32>(sqrt(x));
  let base = ((exponent + 125) >> 1) << 23;
  let square = ((bits & 0x7fffff) | 0x800000) << (24 - (exponent & 1));
  var root = estimate - base;
  root += bitcast<u32>(i32(f32(bitcast<i32>(square - root * root)) / f32(2 * root)));
  let rest = bitcast<i32>(square - root * root);
  root += u32(rest > i32(root)) - u32(rest <= -i32(root));
  return bitcast<f32>(select(estimate, base + root, exponent - 1 < 254));
}

// The high word of a * b.
fn mul_high(a: u32, b: u32) -> u32 {
  let p = vec2(a & 0xffff, a >> 16);
  let q = vec2(b & 0xffff, b >> 16);
  let first = p.y * q.x + ((p.x * q.x) >> 16);
  let second = p.x * q.y + (first & 0xffff);
  return p.y * q.y + (first >> 16) + (second >> 16);
}

// 2^f - 1 with 31 bits of fraction, for an f with 32. The coefficients are (ln 2)^k / k!, scaled
// likewise; from the fifth on they are small enough for floats.
fn exp2_fraction(f: u32) -> u32 {
  let t = f32(f) / 4294967296.0;
  let tail = 5726719.6 + t * (661576.6 + t * (65510.0 + t * (5676.0 + t * (437.1 + t * (30.3 + t * (1.9 + t * 0.1))))));
  var sum = 41309550u + u32(t * tail);
  sum = 238388332u + mul_high(f, sum);
  sum = 1031764992u + mul_high(f, sum);
  return mul_high(f, 1488522236u + (mul_high(f, sum) >> 1));
}

// Below, a vec2<u32> is a signed number with 32 bits of fraction: those, then its whole part.
fn negate_fixed(x: vec2<u32>, wanted: bool) -> vec2<u32> {
  return select(x, vec2(0 - x.x, ~x.y + u32(x.x == 0)), wanted);
}

// Of a positive normal number, by one step of Newton's method.
fn log2_fixed(x: f32) -> vec2<u32> {
  let bits = bitcast<u32>(x);
  let digits = bits & 0x7fffff;
  let significand = bitcast<f32>(digits | 0x3f800000);
  let estimate = u32(clamp(log2(significand), 0.0, 0.9999999) * 4294967296.0);
  let excess = f32(bitcast<i32>((digits << 8) - exp2_fraction(estimate)));
  let fraction = estimate + bitcast<u32>(i32(round(excess * 2.88539008 / significand)));
  return vec2(select(fraction, 0u, digits == 0), (bits >> 23) - 127);
}

// 2^(y * logarithm) to about 30 bits before it is rounded, or `estimate` if that is not normal.
fn exp2_product(y: f32, logarithm: vec2<u32>, estimate: f32) -> f32 {
  let bits = bitcast<u32>(y);
  let digits = (bits & 0x7fffff) | 0x800000;
  let negative = bitcast<i32>(logarithm.y) < 0;
  let size = negate_fixed(logarithm, negative);
  var product = vec2(digits * size.x, mul_high(digits, size.x) + digits * size.y);
  let places = 150 - i32((bits >> 23) & 0xff);
  product = select(product, vec2(product.y, 0), places >= 32);
  let n = u32(clamp(places, 0, 63)) & 31;
  product = vec2((product.x >> n) | ((product.y << 1) << (31 - n)), product.y >> n);
  product = negate_fixed(product, negative != (y < 0));
  let result = ((product.y + 127) << 23) + ((exp2_fraction(product.x) + 0x80) >> 8);
  let usable = places >= 0 && (bitcast<u32>(estimate) >> 23) - 1 < 254 && product.y + 126 < 254;
  return select(estimate, bitcast<f32>(result), usable);
}

fn rounded_exp(x: f32) -> f32 {
  return exp2_product(x, vec2(0x71547653u, 1), exp(x));
}

// Near 1, fixed point has too few digits, and the GPU's log2 has only an absolute accuracy.
fn is_near_one(x: f32) -> bool {
  return abs(x - 1) < 0.0078125;
}

fn log_near_one(x: f32) -> f32 {
  let d = x - 1;
  return d + d * d * (-0.5 + d * (1.0 / 3 - d * 0.25));
}

fn rounded_log(x: f32) -> f32 {
  let size = negate_fixed(log2_fixed(x), x < 1);
  // Times ln 2, of which the second constant is the next 16 bits.
  let part = mul_high(size.x, 0xb17217f7u) + ((size.y * 0xd1cfu) >> 16);
  let low = size.y * 0xb17217f7u + part;
  let high = mul_high(size.y, 0xb17217f7u) + u32(low < part);
  let dropped = 32 - countLeadingZeros(high);
  let leading = (low >> dropped) | ((high << 1) << (31 - dropped));
  let magnitude = f32(leading | 1) * from_bits((95 + dropped) << 23);
  let value = select(select(magnitude, -magnitude, x < 1), log_near_one(x), is_near_one(x));
  return select(log(x), value, (bitcast<u32>(x) >> 23) - 1 < 254);
}

// x^y, given |x|^y for the ordinary cases. The built-in one is undefined unless x is positive.
fn complete_pow(x: f32, y: f32, magnitude: f32) -> f32 {
  let whole = y == trunc(y);
  var result = magnitude;
  if (whole && abs(y) <= 64) {
    result = 1;
    var square = abs(x);
    for (var n = u32(abs(y)); n > 0; n >>= 1) {
      result *= select(1, square, (n & 1) != 0);
      square *= square;
    }
    result = select(result, rounded_quotient(1, result), y < 0);
  }
  if (x == 0) { result = select(0, from_bits(0x7f800000), y < 0); }
  if (x < 0 && !whole && abs(x) < from_bits(0x7f800000)) { result = from_bits(0x7fc00000); }
  if (x == -1 && whole) { result = 1; }
  if (is_nan(x) || is_nan(y)) { result = from_bits(0x7fc00000); }
  if (y == 0 || x == 1) { result = 1; }
  let odd = whole && trunc(y / 2) * 2 != y;
  return select(result, -result, odd && bitcast<i32>(x) < 0);
}

fn pow_of(x: f32, y: f32) -> f32 {
  return complete_pow(x, y, exp2(y * log2(abs(x))));
}

// A power that f32 can hold is exact.
fn rounded_pow(x: f32, y: f32) -> f32 {
  let size = abs(x);
  var magnitude = exp2(y * select(log2(size), log_near_one(size) * 1.44269504, is_near_one(size)));
  if (!is_near_one(size) && (bitcast<u32>(size) >> 23) - 1 < 254) {
    magnitude = exp2_product(y, log2_fixed(size), magnitude);
  }
  return complete_pow(x, y, magnitude);
}
