# The library, heddle::heddle. A new .cpp file in one of its folders needs no change here.
find_package(fmt REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenBLAS CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# Headers sit beside their sources. These links give them their <heddle/...> names.
set(folders tensor autograd nn backends)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/heddle)
foreach(name IN LISTS folders ITEMS heddle.h)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR}/include/heddle/${name} SYMBOLIC)
endforeach()

list(TRANSFORM folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
add_library(heddle ${sources})
add_library(heddle::heddle ALIAS heddle)
target_compile_features(heddle PUBLIC cxx_std_20)
target_include_directories(heddle PUBLIC ${PROJECT_BINARY_DIR}/include)
target_include_directories(heddle SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
target_link_libraries(heddle PRIVATE fmt::fmt hwy::hwy nlohmann_json::nlohmann_json ${OpenBLAS_LIBRARIES} ZLIB::ZLIB
                             PUBLIC Threads::Threads)
