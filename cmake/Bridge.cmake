# Builds src/gpu/bridge with cargo, as the target fuselage::bridge.
set(bridge_source "${PROJECT_SOURCE_DIR}/src/gpu/bridge")
set(bridge_folder "${FUSELAGE_CARGO_DIR}")
set(bridge_flags --release --locked --target-dir "${FUSELAGE_CARGO_DIR}")
if(FUSELAGE_RUST_TARGET)
  string(APPEND bridge_folder "/${FUSELAGE_RUST_TARGET}")
  list(APPEND bridge_flags --target "${FUSELAGE_RUST_TARGET}")
endif()
set(bridge_library
  "${bridge_folder}/release/${CMAKE_STATIC_LIBRARY_PREFIX}fuselage_bridge${CMAKE_STATIC_LIBRARY_SUFFIX}")
file(GLOB_RECURSE bridge_files CONFIGURE_DEPENDS "${bridge_source}/src/*.rs")
list(APPEND bridge_files "${bridge_source}/Cargo.toml" "${bridge_source}/Cargo.lock")
add_custom_command(
  OUTPUT "${bridge_library}"
  COMMAND "${FUSELAGE_CARGO}" build ${bridge_flags}
  COMMAND "${CMAKE_COMMAND}" -E touch "${bridge_library}"
  WORKING_DIRECTORY "${bridge_source}"
  DEPENDS ${bridge_files}
  VERBATIM)
add_custom_target(bridge_build DEPENDS "${bridge_library}")

find_package(Threads REQUIRED)
add_library(bridge INTERFACE)
add_library(fuselage::bridge ALIAS bridge)
add_dependencies(bridge bridge_build)
target_link_libraries(bridge INTERFACE "${bridge_library}" Threads::Threads ${CMAKE_DL_LIBS})

# A Rust static library leaves its system libraries to whoever links it. Vulkan and Direct3D are
# absent on purpose: they are loaded at run time.
if(WIN32)
  target_link_libraries(bridge INTERFACE advapi32 bcrypt dbghelp ntdll userenv ws2_32)
elseif(APPLE)
  foreach(framework CoreFoundation CoreGraphics Foundation Metal QuartzCore)
    target_link_libraries(bridge INTERFACE "-framework ${framework}")
  endforeach()
  target_link_libraries(bridge INTERFACE iconv objc)
endif()
