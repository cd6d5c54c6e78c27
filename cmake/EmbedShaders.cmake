# Script mode: writes OUTPUT, a table of the .wgsl files under ROOT as byte arrays.
file(GLOB_RECURSE shaders RELATIVE "${ROOT}" "${ROOT}/*.wgsl")
set(arrays "")
set(rows "")
foreach(shader IN LISTS shaders)
  string(MAKE_C_IDENTIFIER "${shader}" symbol)
  file(READ "${ROOT}/${shader}" bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND arrays "const char ${symbol}[] = {${bytes}0};\n")
  string(APPEND rows "  if (name == \"${shader}\") return ${symbol};\n")
endforeach()
file(WRITE "${OUTPUT}" "#include <string_view>\nnamespace fuselage {\nnamespace {\n${arrays}}\n"
  "std::string_view embedded_shader(std::string_view name) {\n${rows}  return {};\n}\n}\n")
