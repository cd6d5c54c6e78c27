// A workgroup surveys a tile of queries. `kinds` gives 0 for a hidden key, and otherwise these.
const VISIBLE = 1;
const ORDINARY = 2;
const CLEAR = 3;
const LANES = 256u / ${QUERIES};
const NONE = 0x7fffffff;

// The starts of both ranges negated, their ends, and the counts of ordinary and of clear keys.
struct Findings { limits: vec4<i32>, counts: vec2<i32> }
var<workgroup> found: array<Findings, 256>;
var<workgroup> ranges: array<vec4<i32>, ${QUERIES}>;

fn merged(a: Findings, b: Findings) -> Findings {
  return Findings(max(a.limits, b.limits), a.counts + b.counts);
}

fn of_key(key: i32, kind: u32) -> Findings {
  let counts = vec4(kind) >= vec4(VISIBLE, CLEAR, VISIBLE, CLEAR);
  return Findings(select(vec4(-NONE, -NONE, 0, 0), vec4(-key, -key, key + 1, key + 1), counts),
                  vec2(i32(kind >= ORDINARY), i32(kind == CLEAR)));
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let group = group_index(id);
  if (group >= ${GROUPS}) {
    return;
  }
  var own = of_key(0, 0);
  for (var quad = thread % LANES; quad * 4 < ${KEYS}; quad += LANES) {
    let four = kinds(group / ${TILES}, group % ${TILES} * ${QUERIES} + thread / LANES, quad);
#repeat i 4
    own = merged(own, of_key(i32(quad) * 4 + ${i}, four[${i}]));
#end
  }
  found[thread] = own;
  workgroupBarrier();
  if (thread % LANES == 0) {
    for (var lane = 1u; lane < LANES; lane++) {
      own = merged(own, found[thread + lane]);
    }
    let visible = select(vec2(0, i32(${KEYS})), vec2(-own.limits.x, own.limits.z), own.counts.x > 0);
    let unbroken = own.counts.y == own.limits.w + own.limits.y;
    ranges[thread / LANES] = vec4(visible, select(vec2(0), vec2(-own.limits.y, own.limits.w), unbroken));
  }
  workgroupBarrier();
  if (thread == 0) {
    var tile = ranges[0];
    for (var query = 1u; query < ${QUERIES}; query++) {
      let next = ranges[query];
      tile = vec4(min(tile.x, next.x), max(tile.yz, next.yz), min(tile.w, next.w));
    }
    store(group, tile);
  }
}
