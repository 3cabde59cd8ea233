# The manual's C++ blocks are compiled, but not linked or run. Its links and its lists of files are checked.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set(extract ${CMAKE_CURRENT_SOURCE_DIR}/extract.awk)
add_custom_command(OUTPUT blocks.cpp COMMAND awk -v out=blocks.cpp -f ${extract} ${pages} DEPENDS ${extract} ${pages} VERBATIM)
add_library(docs_code OBJECT blocks.cpp)
target_include_directories(docs_code PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(docs_code PRIVATE heddle::heddle)
# In a namespace, main is an ordinary function, which would have to return a value.
target_compile_options(docs_code PRIVATE -O0 -Wno-unused -Wno-unused-parameter -Wno-return-type)

add_test(NAME docs COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check.sh)
