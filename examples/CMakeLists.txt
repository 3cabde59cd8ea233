# Each .cpp file here is a program of that name. A new one needs no change.
find_package(CLI11 REQUIRED)
file(GLOB common_sources CONFIGURE_DEPENDS common/*.cpp)
add_library(example_common STATIC ${common_sources})
target_link_libraries(example_common PUBLIC heddle fmt::fmt nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)
# It runs once, and optimising it would double the wait for the first example.
set_source_files_properties(common/flags.cpp PROPERTIES COMPILE_OPTIONS -O0)

file(GLOB programs CONFIGURE_DEPENDS *.cpp)
foreach(program IN LISTS programs)
  cmake_path(GET program STEM name)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE example_common)
endforeach()
