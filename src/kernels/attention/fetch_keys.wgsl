// Reads the keys of block `next` into registers.
#repeat i KEY_LOADS
    key${i} = fetch_load_key(batch, next * ${KEYS} + key_item${i} / KEY_VECTORS, key_item${i} % KEY_VECTORS);
#end
