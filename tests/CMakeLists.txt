# One test program for each folder here. A new .cpp file in one needs no change.
find_package(Catch2 REQUIRED)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support OBJECT ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC heddle Catch2::Catch2 fmt::fmt hwy::hwy)
target_compile_definitions(test_support PUBLIC HEDDLE_CATCH_MAJOR=${Catch2_VERSION_MAJOR})
# The library is what has to be fast. Optimising the tests too would triple their build time.
target_compile_options(test_support PUBLIC -O0)

foreach(folder tensor autograd backends nn)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_executable(test-${folder} ${sources})
    target_link_libraries(test-${folder} PRIVATE test_support)
    add_test(NAME ${folder} COMMAND test-${folder})
  endif()
endforeach()
