# The examples and the fetch script, run as a user runs them. Each name is a function in examples.sh.
foreach(name demo ngram cifar vit translate signals fetch gpt)
  add_test(NAME example-${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/examples.sh ${name}
                                        ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  set_tests_properties(example-${name} PROPERTIES TIMEOUT 600)
endforeach()
