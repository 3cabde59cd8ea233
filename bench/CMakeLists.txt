find_package(CLI11 REQUIRED)
add_executable(heddle-bench main.cpp models.cpp)
target_link_libraries(heddle-bench PRIVATE heddle CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(heddle-bench PRIVATE HEDDLE_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads.json")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1) # CLI11 is slow to optimise

add_executable(heddle-transformer-outputs transformer_outputs.cpp)
target_link_libraries(heddle-transformer-outputs PRIVATE heddle)

add_executable(heddle-parity EXCLUDE_FROM_ALL parity.cpp)
target_link_libraries(heddle-parity PRIVATE heddle nlohmann_json::nlohmann_json)
target_compile_options(heddle-parity PRIVATE -O0) # its time goes into the library
