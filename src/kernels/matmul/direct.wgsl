// A product in f16 on open fragments. The right operand goes from memory straight to the lanes that
// multiply it, a slab ahead. So does the left one, unless subgroups share it through two stages.
#include fragments.wgsl
#include matmul/columns.wgsl

// A row has its two stages side by side, and a gap against bank conflicts.
const STRIDE = 2 * ${A_VECTORS}u + 1;
const TILE_VECTORS = max(${STAGED} * ${ROWS} * STRIDE, 1);
const ITEMS = ${ROWS}u * ${A_VECTORS};

fn staged_at(stage: u32, row: u32, chunk: u32) -> u32 {
  return row * STRIDE + stage * ${A_VECTORS} + chunk * 4;
}

#if STAGED
// A row and a vector. Eight threads read a cache line, and a subgroup's words fall in all banks.
fn place_of(item: u32) -> vec2<u32> {
  return vec2(item / 8 % ${ROWS}, item % ITEMS / (8 * ${ROWS}) * 8 + item % 8);
}

// A lane takes a chunk's depths of the right operand as they lie. This gives it the same ones here.
fn put(stage: u32, place: vec2<u32>, loaded: vec4<u32>) {
#repeat word 4
  tiles[staged_at(stage, place.x, place.y / 4) + ${word}][place.y % 4] = loaded[${word}];
#end
}
#end

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32) {
#include matmul/start.wgsl
#repeat i ROW_UNITS
#repeat j COLUMN_UNITS
  var sum${i}_${j} = Sum();
#end
#end
#include matmul/first_columns.wgsl
#if STAGED
  {
    let next = 0u;
    let stage = 0u;
#include matmul/fetch_rows.wgsl
#include matmul/put_rows.wgsl
  }
#else
#repeat i ROW_UNITS
#repeat r 2
  let row${i}_${r} = row + ${i} * TALL + ${r} * QUADS + lane / 4;
#repeat c CHUNKS
  var a${c}_${i}_${r} = fetch_operand_a(batch, row_tile, 0, row${i}_${r}, ${c} * 4 + lane % 4);
#end
#end
#end
#end

  for (var slab = 0u; slab < ${SLABS}; slab++) {
    let next = min(slab + 1, ${SLABS} - 1);
#if STAGED
    workgroupBarrier();
#include matmul/fetch_rows.wgsl
#end
#repeat c CHUNKS
    {
      let vector = ${c} * 4 + lane % 4;
#repeat j COLUMN_UNITS
      var lines${j} = Lines();
#repeat r LINES_EACH
      lines${j}[${r}] = operand_b(batch, column_tile, slab, column${j}_${r}, vector, b_${c}_${j}_${r});
#end
      let right${j} = right_lines_of(lines${j}, part * ${COLUMN_UNITS} + ${j}, lane);
#end
#if !STAGED
#repeat i ROW_UNITS
#repeat r 2
      let line${i}_${r} = operand_a(batch, row_tile, slab, row${i}_${r}, vector, a${c}_${i}_${r});
      a${c}_${i}_${r} = fetch_operand_a(batch, row_tile, next, row${i}_${r}, vector);
#end
      let left0_${i} = left_of(vec4(line${i}_0.xy, line${i}_1.xy).xzyw);
      let left1_${i} = left_of(vec4(line${i}_0.zw, line${i}_1.zw).xzyw);
#end
#end
#repeat s 2
#repeat i ROW_UNITS
#if STAGED
      let left${s}_${i} = left_along(staged_at(slab % 2, row + ${i} * TALL, ${c}) + ${s} * 2, STRIDE, lane);
#end
#repeat j COLUMN_UNITS
      sum${i}_${j} = multiply_add(left${s}_${i}, right_step(right${j}, ${s}), sum${i}_${j}, lane);
#end
#end
#end
#repeat j COLUMN_UNITS
#repeat r LINES_EACH
      b_${c}_${j}_${r} = fetch_operand_b(batch, column_tile, next, column${j}_${r}, vector);
#end
#end
    }
#end
#if STAGED
    let stage = (slab + 1) % 2;
#include matmul/put_rows.wgsl
#end
  }
#repeat i ROW_UNITS
#repeat j COLUMN_UNITS
  let total${i}_${j} = rows_of(sum${i}_${j});
#end
#end
#include matmul/finish.wgsl
}
