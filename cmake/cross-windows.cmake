# Cross-builds the standalone agent for Windows x86-64: see `make agent-windows`.
# SOCKLAB_CXX is a mingw-w64 g++ with POSIX threads, which std::thread needs.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_CXX_COMPILER "${SOCKLAB_CXX}")
# Without a time stamp one tree gives one file, so a host's cached copy stays good.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static -s -Wl,--no-insert-timestamp")
set(CMAKE_CXX_USE_RESPONSE_FILE_FOR_INCLUDES OFF)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES SOCKLAB_CXX)
