// Each thread keeps the state of UNITS hidden units, and publishes it for the others' products.
var<workgroup> published: array<f32, ${BLOCKS} * ${UNROLL}>;

#repeat p PRODUCTS
fn product${p}(direction: u32, unit: u32) -> vec4<f32> {
  var sum = vec4<f32>();
  for (var k = 0u; k < ${BLOCKS} * ${UNROLL}; k += ${UNROLL}) {
#repeat u UNROLL
    sum += weights${p}(direction, k + ${u}, unit) * published[k + ${u}];
#end
  }
  return sum;
}
#end

@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  if (group_index(id) >= ${GROUPS}) {
    return;
  }
  let direction = group_index(id) / ${BATCH};
  let sequence = group_index(id) % ${BATCH};
  let live_steps = length_of(sequence);
  // Per unit: the gates' inputs, their products, then the hidden state, cell and gated product.
  var state: array<array<vec4<f32>, 3>, ${UNITS}>;
  // Spare threads repeat the last unit, and write nothing.
  var units: array<u32, ${UNITS}>;
  var owned: array<bool, ${UNITS}>;
  for (var k = ${HIDDEN} + thread; k < ${BLOCKS} * ${UNROLL}; k += ${THREADS}) {
    published[k] = 0;
  }
#repeat i UNITS
  owned[${i}] = thread + ${i} * ${THREADS} < ${HIDDEN};
  units[${i}] = min(thread + ${i} * ${THREADS}, ${HIDDEN} - 1);
  state[${i}][2].x = initial(0, direction, sequence, units[${i}]);
  state[${i}][2].y = initial(1, direction, sequence, units[${i}]);
#end

  for (var step = 0u; step < ${STEPS}; step++) {
#repeat i UNITS
    if (owned[${i}]) { published[units[${i}]] = state[${i}][2].x; }
    state[${i}][0] = inputs_at(step, direction, sequence, units[${i}]);
#end
    workgroupBarrier();
#repeat i UNITS
    state[${i}][1] = product0(direction, units[${i}]);
#end
    workgroupBarrier();
#if GATED
#repeat i UNITS
    if (owned[${i}]) { published[units[${i}]] = gated_hidden(direction, units[${i}], state[${i}]); }
#end
    workgroupBarrier();
#repeat i UNITS
    state[${i}][2].z = product1(direction, units[${i}]).x;
#end
    workgroupBarrier();
#end
#repeat i UNITS
    if (i32(step) < live_steps) {
      state[${i}][2] = vec4(next_hidden(direction, units[${i}], state[${i}]), next_cell(direction, units[${i}], state[${i}]), 0, 0);
    }
    if (owned[${i}]) { store(step + 2, direction, sequence, units[${i}], state[${i}][2].x); }
#end
  }

#repeat i UNITS
  if (owned[${i}]) {
    store(0, direction, sequence, units[${i}], state[${i}][2].x);
    store(1, direction, sequence, units[${i}], state[${i}][2].y);
  }
#end
}
