find_package(CLI11 REQUIRED)
add_executable(heddle-bench main.cpp models.cpp)
target_link_libraries(heddle-bench PRIVATE heddle CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(heddle-bench PRIVATE HEDDLE_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads.json")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1) # CLI11 is slow to optimise

# Heddle's side of the scripts here. They only call the library, so optimising them would gain nothing.
add_library(bench_ops STATIC ops.cpp)
target_link_libraries(bench_ops PUBLIC heddle nlohmann_json::nlohmann_json fmt::fmt)
target_compile_options(bench_ops PUBLIC -O0)
# Under another name, so that the linker does not give the library their unoptimised JSON parser.
target_compile_definitions(bench_ops PUBLIC NLOHMANN_JSON_NAMESPACE_NO_VERSION=1)
foreach(name attention_outputs parity transformer_outputs transport_outputs wide word2vec_step)
  string(REPLACE _ - program heddle-${name})
  add_executable(${program} ${name}.cpp)
  target_link_libraries(${program} PRIVATE bench_ops)
endforeach()
