// The columns of the state never meet, so each thread takes one through all the tokens.
@compute @workgroup_size(${THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let item = group_index(id) * ${THREADS} + thread;
  let batch = item / ${COLUMNS};
  let column = item % ${COLUMNS};
  if (batch >= ${BATCH}) {
    return;
  }
#repeat q QUADS
  var state${q} = load_state(batch, ${q}, column);
#end
  for (var token = 0u; token < ${TOKENS}; token++) {
    var change = load_value(batch, token, column);
#repeat q QUADS
    state${q} *= load_decay(batch, token, ${q});
#if DELTA
    change -= dot(state${q}, load_key(batch, token, ${q}));
#end
#end
    change *= load_rate(batch, token, 0);
#repeat q QUADS
    state${q} += load_key(batch, token, ${q}) * change;
#end
    for (var query = token * ${QUERIES}; query < (token + 1) * ${QUERIES}; query++) {
      var sum = vec4<f32>();
#repeat q QUADS
      sum += state${q} * load_query(batch, query, ${q});
#end
      store_result(batch, query, column, dot(sum, vec4(1.0)));
    }
  }
#repeat q QUADS
  store_state(batch, ${q}, column, state${q});
#end
}
