// Reads the values of block `next` into registers.
#repeat i VALUE_LOADS
    value${i} = fetch_load_value(batch, next * ${KEYS} + value_item${i} / VALUE_OCTETS, value_item${i} % VALUE_OCTETS);
#end
