# A toolchain file for AArch64, with Debian's cross compiler and its :arm64 libraries. ctest runs the tests under qemu.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
set(HEDDLE_CUDA OFF CACHE BOOL "")
set(HEDDLE_MPI OFF CACHE BOOL "")
