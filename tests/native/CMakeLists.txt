file(GLOB tests CONFIGURE_DEPENDS *.cpp)
add_executable(native-tests ${tests})
target_link_libraries(native-tests PRIVATE agent)

# Most of the time to build goes into parsing these again and again.
target_precompile_headers(agent PRIVATE <condition_variable> <deque> <nlohmann/json.hpp> <random> <thread>)
