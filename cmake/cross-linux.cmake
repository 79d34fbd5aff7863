# Cross-builds the standalone agent with a GNU toolchain: see `make agent`.
# SOCKLAB_ARCH is the CPU as `uname -m` names it, and SOCKLAB_CXX the compiler for it.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR "${SOCKLAB_ARCH}")
set(CMAKE_CXX_COMPILER "${SOCKLAB_CXX}")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-s")
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES SOCKLAB_ARCH SOCKLAB_CXX)
