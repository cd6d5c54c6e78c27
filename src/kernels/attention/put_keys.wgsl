// Moves the keys of block `coming` from registers to the tile, and requests those after them.
#repeat i KEY_LOADS
    put_line(key_item${i}, load_key(batch, coming * ${KEYS} + key_item${i} / KEY_VECTORS, key_item${i} % KEY_VECTORS, key${i}));
#end
    let next = min(coming + 1, blocks.y - 1);
#include attention/fetch_keys.wgsl
