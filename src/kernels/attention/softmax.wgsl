// The running maximum starts finite, so that a row of -inf gives weights of 0 and not NaN.
const LOWEST = -3.4028234663852886e38f;
const ANY_NAN = 2;

fn largest(v: vec4<f32>) -> f32 {
  return max(max(v.x, v.y), max(v.z, v.w));
}

fn normalize_by(sum: vec4<f32>, total: f32) -> vec4<f32> {
#if SPLIT
  return sum;
#else
#if ZEROING
  return select(sum / total, vec4(0.0), total == 0 || (${ZEROING} == ANY_NAN && is_nan(total)));
#else
  return sum / total;
#end
#end
}
