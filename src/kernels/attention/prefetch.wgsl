// Reads block `next` into registers, so that its latency hides behind the arithmetic.
    if (next < blocks.y) {
#repeat i KEY_LOADS
      key${i} = load_key(batch, next * ${KEYS} + key_item${i} / OCTETS, key_item${i} % OCTETS);
#end
#repeat i VALUE_LOADS
      value${i} = load_value(batch, next * ${KEYS} + value_item${i} / VALUE_OCTETS, value_item${i} % VALUE_OCTETS);
#end
    }
