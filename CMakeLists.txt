cmake_minimum_required(VERSION 3.20)
project(socklab LANGUAGES CXX)

option(SOCKLAB_MODULE "Build the pybind11 module" ON)
option(SOCKLAB_TESTS "Build the native tests" OFF)
set(SOCKLAB_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(SOCKLAB_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1") # optimising instrumented code takes far longer than running it
  add_compile_options(-fsanitize=${SOCKLAB_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SOCKLAB_SANITIZE})
endif()

# The JSON header comes from the nlohmann-json wheel, or else from the system.
if(SOCKLAB_MODULE)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python COMPONENTS Interpreter)
endif()
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import nlohmann_json as j; print(list(j.__path__)[0] + '/include')"
  OUTPUT_VARIABLE json_wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(SOCKLAB_JSON_INCLUDE nlohmann/json.hpp HINTS "${json_wheel}" NO_CMAKE_FIND_ROOT_PATH REQUIRED)
find_package(Threads REQUIRED)

# Code for one operating system lives in a subfolder named after it.
string(TOLOWER "${CMAKE_SYSTEM_NAME}" system)
if(NOT EXISTS "${CMAKE_SOURCE_DIR}/native/platform/${system}")
  message(FATAL_ERROR "socklab has no agent for ${CMAKE_SYSTEM_NAME}")
endif()
file(GLOB sources CONFIGURE_DEPENDS native/*/*.cpp native/*/${system}/*.cpp)
list(FILTER sources EXCLUDE REGEX "/native/link/[^/]*$")

# The build id is a hash of the sources, so every launcher built from one tree has the same.
file(GLOB_RECURSE hashed CONFIGURE_DEPENDS native/*.cpp native/*.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hashed})
set(build_id "")
foreach(file IN LISTS hashed)
  file(SHA256 "${file}" digest)
  string(SHA256 build_id "${build_id}${digest}")
endforeach()
string(SUBSTRING "${build_id}" 0 16 build_id)
set_source_files_properties(native/agent/build_id.cpp PROPERTIES COMPILE_DEFINITIONS "SOCKLAB_BUILD_ID=\"${build_id}\"")

add_library(agent OBJECT ${sources})
target_include_directories(agent PUBLIC native native/platform/${system})
target_include_directories(agent SYSTEM PUBLIC "${SOCKLAB_JSON_INCLUDE}")
target_compile_options(agent PUBLIC -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(agent PUBLIC Threads::Threads)
if(system STREQUAL "linux")
  target_compile_options(agent PUBLIC -fno-omit-frame-pointer) # a profile finds the callers by them
endif()
# Much of a build's time goes into parsing these headers for each file. The module is built without that
# shortcut, because clang-tidy and the release tests' compiler cache read its commands.
if(NOT SOCKLAB_MODULE)
  target_precompile_headers(agent PRIVATE <condition_variable> <deque> <nlohmann/json.hpp> <random> <thread>)
endif()
if(WIN32)
  target_compile_definitions(agent PUBLIC _WIN32_WINNT=0x0602 NOMINMAX WIN32_LEAN_AND_MEAN)
  target_link_libraries(agent PUBLIC ws2_32 iphlpapi ntdll synchronization winmm)
endif()

include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS -static)
check_cxx_source_compiles("#include <string>\nint main() { return std::stoi(\"0\"); }" SOCKLAB_CAN_LINK_STATIC)
unset(CMAKE_REQUIRED_LINK_OPTIONS)

# The programs of each system and CPU have a folder of their own, so that one wheel can carry several builds.
# The controller refuses an agent with any other build id.
set(programs "socklab/agents/${system}-${CMAKE_SYSTEM_PROCESSOR}")
file(WRITE "${CMAKE_BINARY_DIR}/build-id" "${build_id}\n")
install(FILES "${CMAKE_BINARY_DIR}/build-id" DESTINATION socklab/agents COMPONENT agents)

if(SOCKLAB_CAN_LINK_STATIC OR NOT SOCKLAB_MODULE)
  add_executable(socklab-agent native/main.cpp)
  target_link_libraries(socklab-agent PRIVATE agent)
  if(NOT SOCKLAB_SANITIZE)
    target_link_options(socklab-agent PRIVATE -static)
  endif()
  install(TARGETS socklab-agent DESTINATION "${programs}" COMPONENT agents)
  # The same objects, for the cases that load the host's OpenSSL. A static libgcc would need a newer glibc.
  if(system STREQUAL "linux")
    add_executable(socklab-agent-dynamic native/main_dynamic.cpp)
    target_link_libraries(socklab-agent-dynamic PRIVATE agent ${CMAKE_DL_LIBS})
    if(NOT SOCKLAB_SANITIZE)
      target_link_options(socklab-agent-dynamic PRIVATE -static-libstdc++ -Wl,--wrap=arc4random,--gc-sections)
    endif()
    install(TARGETS socklab-agent-dynamic DESTINATION "${programs}" COMPONENT agents)
  endif()
else()
  message(WARNING "No static C and C++ libraries: the standalone agent is left out, so hosts need a matching Python")
endif()

if(SOCKLAB_MODULE)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_native NO_EXTRAS native/module.cpp)
  target_link_libraries(_native PRIVATE agent ${CMAKE_DL_LIBS})
  if(SOCKLAB_CAN_LINK_STATIC)
    # One file that needs only the host's C library, and loads faster for it.
    target_link_options(_native PRIVATE -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL)
  endif()
  install(TARGETS _native DESTINATION socklab)
endif()

# The private link runs only on the controller's machine, so it is no part of the agent.
if(system STREQUAL "linux" AND NOT SOCKLAB_SANITIZE)
  add_executable(socklab-link native/link/main.cpp)
  target_include_directories(socklab-link PRIVATE native)
  target_compile_options(socklab-link PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  if(SOCKLAB_CAN_LINK_STATIC)
    target_link_options(socklab-link PRIVATE -static)
  endif()
  install(TARGETS socklab-link DESTINATION "${programs}" COMPONENT agents)
endif()

if(WIN32)
  add_subdirectory(tests/windows EXCLUDE_FROM_ALL)
elseif(SOCKLAB_TESTS)
  add_subdirectory(tests/native)
endif()
