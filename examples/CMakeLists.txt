# Each .cpp file here is a program of that name. A new one needs no change.
find_package(CLI11 REQUIRED)

# What the demo needs of common/ stands apart, so that a first run waits for no more.
set(basic_sources common/flags.cpp common/run.cpp common/seq2seq.cpp)
add_library(example_basics STATIC ${basic_sources})
target_link_libraries(example_basics PUBLIC heddle fmt::fmt nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)
# It runs once, and optimising it would double the wait for the first example.
set_source_files_properties(common/flags.cpp PROPERTIES COMPILE_OPTIONS -O0)

file(GLOB common_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} common/*.cpp)
list(REMOVE_ITEM common_sources ${basic_sources})
add_library(example_common STATIC ${common_sources})
target_link_libraries(example_common PUBLIC example_basics)

file(GLOB programs CONFIGURE_DEPENDS *.cpp)
foreach(program IN LISTS programs)
  cmake_path(GET program STEM name)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE $<IF:$<STREQUAL:${name},demo>,example_basics,example_common>)
endforeach()

# The demo, under the name that it is installed by.
add_executable(heddle-demo $<TARGET_OBJECTS:demo>)
target_link_libraries(heddle-demo PRIVATE example_basics)
