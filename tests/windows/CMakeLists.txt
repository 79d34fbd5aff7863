# Windows programs for tests alone. None is built by default, and none is installed.

# The doubles take the place of these imports, so the agent under test is the shipped one, object for object.
add_library(doubles OBJECT rio_double.cpp rio_sharing.cpp winsock_double.cpp)
target_link_libraries(doubles PUBLIC agent)
foreach(name AcquireSRWLockExclusive GetIpStatisticsEx GetQueuedCompletionStatus ReleaseSRWLockExclusive
             WSAIoctl WSASocketW accept connect ioctlsocket listen send)
  target_link_options(doubles INTERFACE -Wl,--wrap=${name},--wrap=__imp_${name})
endforeach()

add_executable(agent-with-doubles ${CMAKE_SOURCE_DIR}/native/main.cpp)
target_link_libraries(agent-with-doubles PRIVATE agent doubles)

add_executable(rio-breaches rio_breaches.cpp)
target_link_libraries(rio-breaches PRIVATE agent doubles)

add_executable(sshd-exec sshd_exec.cpp)

add_custom_target(windows-tests DEPENDS socklab-agent agent-with-doubles rio-breaches sshd-exec)
