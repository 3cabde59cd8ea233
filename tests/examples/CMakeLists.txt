# The examples and the fetch script, run as a user runs them, on generated data. Each .sh file here is a test.
file(GLOB scripts CONFIGURE_DEPENDS *.sh)
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM name)
  add_test(NAME example-${name} COMMAND bash ${script} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  set_tests_properties(example-${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endforeach()
