// A product of f32 on matrix units. Each element is the exact sum of three bf16, and six of the nine
// products of those reach f32's last place. The units round towards zero, so they add up only one
// slab, smallest terms first, and ordinary additions do the rest.
#include fragments.wgsl
#include matmul/columns.wgsl

// A slab is two chunks of 16 depths. A stage has each third of each fragment of the left operand as
// a vector for each lane. An item is a vector from both rows of a quad.
const CHUNK = ${ROWS}u * 2;
const TILE_VECTORS = 2 * 3 * 2 * CHUNK;
const ITEMS = ${ROWS}u * 4;

fn leading_bits(x: vec4<f32>) -> vec4<f32> {
  return bitcast<vec4<f32>>(bitcast<vec4<u32>>(x) & vec4(0xffff0000));
}

fn packed(x: vec4<f32>) -> vec2<u32> {
  let bits = bitcast<vec4<u32>>(x);
  return (bits.xz >> vec2(16)) | (bits.yw & vec2(0xffff0000));
}

// An infinity or NaN goes to the last third, which meets only first thirds: the others can be zero.
fn thirds_of(x: vec4<f32>) -> array<vec2<u32>, 3> {
  let finite = clamp(x, vec4(-3.4028234663852886e38f), vec4(3.4028234663852886e38f));
  let first = leading_bits(finite);
  let second = leading_bits(finite - first);
  return array(packed(first), packed(second), packed((x - first) - second));
}

// The chunks are crossed, against bank conflicts.
fn third_at(stage: u32, third: u32, chunk: u32, row: u32, lane: u32) -> u32 {
  return ((stage * 3 + third) * 2 + chunk) * CHUNK + row * 2 + (lane ^ (chunk * 4));
}

// A row and a vector.
fn place_of(item: u32) -> vec2<u32> {
  let pair = item % ITEMS / 8;
  return vec2(pair / QUADS * TALL + pair % QUADS, item % 8);
}

fn put(stage: u32, place: vec2<u32>, upper: vec4<f32>, lower: vec4<f32>) {
  let first = thirds_of(upper);
  let second = thirds_of(lower);
  let lane = place.x % TALL * 4 + place.y % 4;
#repeat t 3
  tiles[third_at(stage, ${t}, place.y / 4, place.x / TALL * TALL, lane)] = vec4(first[${t}], second[${t}]).xzyw;
#end
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32) {
#include matmul/start.wgsl
#repeat i ROW_UNITS
#repeat j COLUMN_UNITS
  var total${i}_${j} = mat2x4<f32>();
#end
#end
#include matmul/first_columns.wgsl
  {
    let next = 0u;
    let stage = 0u;
#include matmul/fetch_rows.wgsl
#include matmul/put_rows.wgsl
  }

  for (var slab = 0u; slab < ${SLABS}; slab++) {
    let next = min(slab + 1, ${SLABS} - 1);
    workgroupBarrier();
#include matmul/fetch_rows.wgsl
#repeat j COLUMN_UNITS
#repeat r LINES_EACH
#repeat c 2
    let thirds${c}_${j}_${r} = thirds_of(operand_b(batch, column_tile, slab, column${j}_${r}, ${c} * 4 + lane % 4, b_${c}_${j}_${r}));
    b_${c}_${j}_${r} = fetch_operand_b(batch, column_tile, next, column${j}_${r}, ${c} * 4 + lane % 4);
#end
#end
#repeat t 3
    var lines${j}_${t} = Lines();
#repeat r LINES_EACH
    lines${j}_${t}[${r}] = vec4(thirds0_${j}_${r}[${t}], thirds1_${j}_${r}[${t}]);
#end
    let both${j}_${t} = right_lines_of(lines${j}_${t}, (part * ${COLUMN_UNITS} + ${j}) * 3 + ${t}, lane);
#repeat c 2
    let right${c}_${j}_${t} = right_step(both${j}_${t}, ${c});
#end
#end
#end
#repeat i ROW_UNITS
#repeat c 2
#repeat t 3
    let left${c}_${i}_${t} = left_of(tiles[third_at(slab % 2, ${t}, ${c}, row + ${i} * TALL, lane)]);
#end
#end
#repeat j COLUMN_UNITS
    {
      var sum = Sum();
#repeat c 2
      sum = multiply_add(left${c}_${i}_2, right${c}_${j}_0, sum, lane);
      sum = multiply_add(left${c}_${i}_0, right${c}_${j}_2, sum, lane);
      sum = multiply_add(left${c}_${i}_1, right${c}_${j}_1, sum, lane);
      sum = multiply_add(left${c}_${i}_1, right${c}_${j}_0, sum, lane);
      sum = multiply_add(left${c}_${i}_0, right${c}_${j}_1, sum, lane);
#end
#repeat c 2
      sum = multiply_add(left${c}_${i}_0, right${c}_${j}_0, sum, lane);
#end
      total${i}_${j} += rows_of(sum);
    }
#end
#end
    let stage = (slab + 1) % 2;
#include matmul/put_rows.wgsl
  }
#include matmul/finish.wgsl
}
