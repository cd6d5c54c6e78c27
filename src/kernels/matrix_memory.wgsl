// The matrix types, and the workgroup memory that they are loaded from and stored to: HALF_QUADS
// and FLOAT_QUADS vectors of four. A matrix's address and stride count CELLS for each vector.
alias Left = coop_mat${UNIT}x${UNIT}<f16, A>;
alias Right = coop_mat${UNIT}x${UNIT}<f16, B>;
alias Sum = coop_mat${UNIT}x${UNIT}<f32, C>;

#if SCALAR_TILES
const CELLS = 4u;
var<workgroup> halves: array<f16, HALF_QUADS * CELLS>;
var<workgroup> floats: array<f32, FLOAT_QUADS * CELLS>;

fn put_halves(at: u32, quad: vec4<f16>) {
#repeat cell 4
  halves[at * CELLS + ${cell}] = quad[${cell}];
#end
}

fn put_floats(at: u32, quad: vec4<f32>) {
#repeat cell 4
  floats[at * CELLS + ${cell}] = quad[${cell}];
#end
}

fn floats_at(at: u32) -> vec4<f32> {
  return vec4(floats[at * CELLS], floats[at * CELLS + 1], floats[at * CELLS + 2], floats[at * CELLS + 3]);
}
#else
const CELLS = 1u;
var<workgroup> halves: array<vec4<f16>, HALF_QUADS>;
var<workgroup> floats: array<vec4<f32>, FLOAT_QUADS>;

fn put_halves(at: u32, quad: vec4<f16>) {
  halves[at] = quad;
}

fn put_floats(at: u32, quad: vec4<f32>) {
  floats[at] = quad;
}

fn floats_at(at: u32) -> vec4<f32> {
  return floats[at];
}
#end

fn put(at: u32, loaded: vec4<u32>) {
  put_halves(at, bitcast<vec4<f16>>(loaded.xy));
  put_halves(at + 1, bitcast<vec4<f16>>(loaded.zw));
}
