# The provider over a bridge that runs nothing, for tools/plan_diff. It is never installed.
add_library(dry_library SHARED tools/plan_diff/dry_bridge.cc $<TARGET_OBJECTS:fuselage>)
target_include_directories(dry_library PRIVATE src)
target_link_libraries(dry_library PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(dry_library PROPERTIES EXCLUDE_FROM_ALL ON)
