// Reads the keys and values of block `next` into registers.
#repeat i KEY_LOADS
    key${i} = fetch_load_key(batch, next * ${KEYS} + key_item${i} / OCTETS, key_item${i} % OCTETS);
#end
#repeat i VALUE_LOADS
    value${i} = fetch_load_value(batch, next * ${KEYS} + value_item${i} / VALUE_OCTETS, value_item${i} % VALUE_OCTETS);
#end
