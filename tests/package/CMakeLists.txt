# A user's project. It fetches Heddle if it is given a git address, and otherwise finds an installed one.
cmake_minimum_required(VERSION 3.22)
project(train LANGUAGES CXX)

if(ADDRESS)
  include(FetchContent)
  FetchContent_Declare(heddle GIT_REPOSITORY ${ADDRESS} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(heddle)
else()
  find_package(heddle 0.1 REQUIRED)
endif()
add_executable(train train.cpp)
target_link_libraries(train PRIVATE heddle::heddle)
