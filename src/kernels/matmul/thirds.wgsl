// A product of f32 on matrix units. Each element is the exact sum of three bf16, and six of the nine
// products of those reach f32's last place. The units round towards zero, so they add up only one
// slab, smallest terms first, and ordinary additions do the rest.
#include fragments.wgsl

// A stage has each third of each fragment as a vector for each lane. An item is three such vectors.
const A_ITEMS = ${ROWS}u * 2;
const B_ITEMS = ${COLUMNS}u * 2;
const THIRD = A_ITEMS + B_ITEMS;
const TILE_VECTORS = 2 * 3 * THIRD;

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

fn a_line(item: u32) -> u32 {
  return item / ${SUBGROUP} * TALL + item % ${SUBGROUP} / 4;
}

fn b_line(item: u32) -> u32 {
  return item / 32 * 16 + item % 32 / 4;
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
#repeat i A_LOADS
  let a_item${i} = thread + ${i} * ${THREADS};
#repeat r 2
  var a${i}_${r} = fetch_operand_a(batch, row_tile, 0, a_line(a_item${i} % A_ITEMS) + ${r} * QUADS, thread % 4);
#end
#end
#repeat i B_LOADS
  let b_item${i} = thread + ${i} * ${THREADS};
#repeat r 2
  var b_${i}_${r} = fetch_operand_b(batch, column_tile, 0, b_line(b_item${i} % B_ITEMS) + ${r} * 8, thread % 4);
#end
#end
  {
    let coming = 0u;
#include matmul/refill_thirds.wgsl
  }

  for (var slab = 0u; slab < ${SLABS}; slab++) {
    workgroupBarrier();
    let stage = slab % 2 * (3 * THIRD);
    let coming = slab + 1;
#if STAGGERED
    // Subgroups four apart share a matrix unit, so one splits operands while the other multiplies.
    if (part / 4 % 2 == 1) {
#include matmul/refill_thirds.wgsl
    }
#end
#repeat t 3
#repeat j COLUMN_UNITS
    let right${j}_${t} = right_in_order(stage + ${t} * THIRD + A_ITEMS + (column + ${j} * 16) * 2, lane);
#end
#repeat i ROW_UNITS
    let left${i}_${t} = left_of(tiles[stage + ${t} * THIRD + (row + ${i} * TALL) * 2 + lane]);
#end
#end
#if !STAGGERED
#include matmul/refill_thirds.wgsl
#end
#repeat i ROW_UNITS
#repeat j COLUMN_UNITS
    var sum${i}_${j} = multiply_add(left${i}_2, right${j}_0, Sum(), lane);
#end
#repeat j COLUMN_UNITS
    sum${i}_${j} = multiply_add(left${i}_0, right${j}_2, sum${i}_${j}, lane);
#end
#repeat j COLUMN_UNITS
    sum${i}_${j} = multiply_add(left${i}_1, right${j}_1, sum${i}_${j}, lane);
#end
#repeat j COLUMN_UNITS
    sum${i}_${j} = multiply_add(left${i}_1, right${j}_0, sum${i}_${j}, lane);
#end
#repeat j COLUMN_UNITS
    sum${i}_${j} = multiply_add(left${i}_0, right${j}_1, sum${i}_${j}, lane);
#end
#repeat j COLUMN_UNITS
    total${i}_${j} += rows_of(multiply_add(left${i}_0, right${j}_0, sum${i}_${j}, lane));
#end
#end
#if STAGGERED
    if (part / 4 % 2 == 0) {
#include matmul/refill_thirds.wgsl
    }
#end
  }
#include matmul/finish.wgsl
}
