find_package(CLI11 REQUIRED)
add_executable(heddle-bench main.cpp models.cpp)
target_link_libraries(heddle-bench PRIVATE heddle CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(heddle-bench PRIVATE HEDDLE_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads.json")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1) # CLI11 is slow to optimise

add_executable(heddle-transformer-outputs transformer_outputs.cpp)
target_link_libraries(heddle-transformer-outputs PRIVATE heddle)

add_executable(heddle-word2vec-step word2vec_step.cpp)
target_link_libraries(heddle-word2vec-step PRIVATE heddle)

add_executable(heddle-attention-outputs attention_outputs.cpp)
target_link_libraries(heddle-attention-outputs PRIVATE heddle)

add_executable(heddle-transport-outputs transport_outputs.cpp)
target_link_libraries(heddle-transport-outputs PRIVATE heddle)
