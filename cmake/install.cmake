# `cmake --install` and `cpack`: the library, its headers, the package that find_package(heddle) reads, and the demo.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/heddle)

install(TARGETS heddle EXPORT heddle)
install(EXPORT heddle NAMESPACE heddle:: FILE heddle-targets.cmake DESTINATION ${package_folder})
install(DIRECTORY tensor autograd nn DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/heddle FILES_MATCHING PATTERN *.h)
install(FILES heddle.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/heddle)
install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})

# A static library leaves its own dependencies for the program to link.
set(dependencies Threads)
if(NOT BUILD_SHARED_LIBS)
  list(APPEND dependencies ${heddle_packages})
endif()
list(TRANSFORM dependencies REPLACE "^.+$" "find_dependency(\\0)\n")
string(JOIN "" dependencies ${dependencies})
file(CONFIGURE OUTPUT heddle-config.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
@dependencies@include(${CMAKE_CURRENT_LIST_DIR}/heddle-targets.cmake)
]])
write_basic_package_version_file(heddle-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/heddle-config.cmake ${PROJECT_BINARY_DIR}/heddle-config-version.cmake
        DESTINATION ${package_folder})

if(TARGET demo)
  set_target_properties(demo PROPERTIES BUILD_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
  install(PROGRAMS $<TARGET_FILE:demo> TYPE BIN RENAME heddle-demo)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "A C++20 tensor and autograd library")
  include(CPack)
endif()
