# Installs the licence notices beside the library. They are generated only when installing.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(notices "${CMAKE_BINARY_DIR}/THIRD_PARTY_NOTICES.txt")
install(CODE "execute_process(COMMAND [[${Python_EXECUTABLE}]]
  [[${PROJECT_SOURCE_DIR}/tools/notices.py]] --cargo [[${FUSELAGE_CARGO}]] [[${notices}]]
  COMMAND_ERROR_IS_FATAL ANY)")
install(FILES "${notices}" DESTINATION onnxruntime_ep_webgpu)
