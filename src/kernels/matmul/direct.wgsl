// A product of few rows in f16, on open fragments. The weights go from memory straight to the lanes
// that multiply them, a whole slab ahead, and only the left operand passes through workgroup memory.
#include matmul/items.wgsl
#include fragments.wgsl

const SPREADS_LINES = false;
const STAGE = ${STAGE}u;
const TILE_VECTORS = 2 * STAGE;

// Lines are cut into chunks of 32 depths, each with a gap after it against bank conflicts.
fn staged_at(line: u32, vector: u32) -> u32 {
  return vector / 4 * (${ROWS} * 4 + 4) + line * 4 + vector % 4;
}

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32) {
#include matmul/start.wgsl
#repeat i ROW_UNITS
#repeat j COLUMN_UNITS
  var sum${i}_${j} = Sum();
#end
#end
#repeat i A_LOADS
  var a${i} = Words_operand_a();
#end
  {
    let next = 0u;
#include matmul/prefetch.wgsl
  }
  let b_line = column + lane / 4;
#repeat c CHUNKS
#repeat j COLUMN_UNITS
#repeat r LINES_EACH
  var b_${c}_${j}_${r} = fetch_operand_b(batch, column_tile, 0, b_line + ${j} * 16 + ${r} * QUADS, ${c} * 4 + lane % 4);
#end
#end
#end
  {
    let coming = 0u;
#include matmul/refill.wgsl
  }

  for (var slab = 0u; slab < ${SLABS}; slab++) {
    workgroupBarrier();
    let stage = slab % 2 * STAGE;
    let coming = slab + 1;
#repeat c CHUNKS
    {
#repeat i ROW_UNITS
      let upper${i} = tiles[stage + staged_at(row + ${i} * TALL, ${c} * 4) + lane];
      let lower${i} = tiles[stage + staged_at(row + ${i} * TALL + QUADS, ${c} * 4) + lane];
      let left${i}_0 = left_of(vec4(upper${i}.x, lower${i}.x, upper${i}.y, lower${i}.y));
      let left${i}_1 = left_of(vec4(upper${i}.z, lower${i}.z, upper${i}.w, lower${i}.w));
#end
#repeat j COLUMN_UNITS
      var lines${j} = Lines();
#repeat r LINES_EACH
      lines${j}[${r}] = operand_b(batch, column_tile, slab, b_line + ${j} * 16 + ${r} * QUADS, ${c} * 4 + lane % 4, b_${c}_${j}_${r});
#end
      let right${j} = right_lines_of(lines${j}, part, lane);
#repeat s 2
#repeat i ROW_UNITS
      sum${i}_${j} = multiply_add(left${i}_${s}, right_step(right${j}, ${s}), sum${i}_${j}, lane);
#end
#end
#repeat r LINES_EACH
      b_${c}_${j}_${r} = fetch_operand_b(batch, column_tile, min(coming, ${SLABS} - 1), b_line + ${j} * 16 + ${r} * QUADS, ${c} * 4 + lane % 4);
#end
#if !c
#if !j
#include matmul/refill.wgsl
#end
#end
#end
    }
#end
  }
#repeat i ROW_UNITS
#repeat j COLUMN_UNITS
  let total${i}_${j} = rows_of(sum${i}_${j});
#end
#end
#include matmul/finish.wgsl
}
