# The toolchain file with which scripts/build-static builds Unicorn. Cargo sets the variable for Unicorn's build script.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{CARGO_CFG_TARGET_ARCH})
set(CMAKE_C_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu-gcc)

# For a static program the compiler gets -static, with which Unicorn's unused shared library cannot be linked.
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
