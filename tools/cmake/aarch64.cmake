# A toolchain file for Debian's AArch64 cross compiler. Tests run under QEMU.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

# Only the headers of these packages are used, so the build machine's own will do.
file(GLOB host_packages /usr/lib/*/cmake)
list(APPEND CMAKE_PREFIX_PATH ${host_packages})

set(LLMCORE_GOOGLETEST_SOURCE /usr/src/googletest CACHE PATH "")
