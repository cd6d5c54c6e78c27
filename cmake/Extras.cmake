# Installs the licence notices and, for Windows, DXC beside the library. Only installing makes them.
set(FUSELAGE_DXC "" CACHE FILEPATH "The zip file of a DXC release; by default one is downloaded")
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(extras "${CMAKE_BINARY_DIR}/extras")
install(CODE "execute_process(COMMAND [[${Python_EXECUTABLE}]]
  [[${PROJECT_SOURCE_DIR}/tools/install_extras.py]] [[--cargo=${FUSELAGE_CARGO}]]
  [[--rust-target=${FUSELAGE_RUST_TARGET}]] [[--dxc=${FUSELAGE_DXC}]]
  [[$<TARGET_FILE:onnxruntime_providers_webgpu>]] [[${extras}]]
  COMMAND_ERROR_IS_FATAL ANY)")
install(DIRECTORY "${extras}/" DESTINATION onnxruntime_ep_webgpu)
