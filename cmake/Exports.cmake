# Hides every symbol of the library but the two that ONNX Runtime looks up.
if(APPLE)
  target_link_options(onnxruntime_providers_webgpu PRIVATE -Wl,-dead_strip
    -Wl,-exported_symbol,_CreateEpFactories -Wl,-exported_symbol,_ReleaseEpFactory)
elseif(WIN32)
  set_target_properties(onnxruntime_providers_webgpu PROPERTIES PREFIX "")  # MinGW's is "lib"
else()
  file(CONFIGURE OUTPUT exports.map
    CONTENT "{ global: CreateEpFactories; ReleaseEpFactory; local: *; };\n")
  # nodelete: thread-local destructors and driver callbacks can outlive unregistering.
  target_link_options(onnxruntime_providers_webgpu PRIVATE -Wl,--gc-sections -Wl,-z,nodelete
    -Wl,--no-undefined "-Wl,--version-script=${CMAKE_BINARY_DIR}/exports.map")
endif()
