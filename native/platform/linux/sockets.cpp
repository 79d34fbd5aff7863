#include "platform/sockets.hpp"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <system_error>

#include "platform/linux/system.hpp"
#include "platform/linux/tcp_info.hpp"

namespace socklab {
namespace {

int poll_for(pollfd* entries, std::size_t count, Nanos max_wait_ns) {
  if (max_wait_ns <= 0) return ::poll(entries, count, 0);
  if (max_wait_ns >= kForever) return ::poll(entries, count, -1);
  const timespec max_wait = to_timespec(max_wait_ns);
  return ppoll(entries, count, &max_wait, nullptr);
}

// In a threaded process the C library makes each of these a cancellation point, which triples their cost in
// user space.
ssize_t send_directly(int handle, const void* data, std::size_t size, int flags, const sockaddr* to,
                      socklen_t length) {
  return counted_send(syscall(SYS_sendto, handle, data, size, flags, to, length));
}

ssize_t receive_directly(int handle, void* data, std::size_t size, int flags, sockaddr* from,
                         socklen_t* length) {
  return counted(syscall(SYS_recvfrom, handle, data, size, flags, from, length));
}

// A preloaded library must see every call on its sockets. A static agent has no loader to preload one.
bool preloaded() {
  return getauxval(AT_BASE) != 0 &&
         (std::getenv("LD_PRELOAD") != nullptr || access("/etc/ld.so.preload", F_OK) == 0);
}

int set_blocking(int handle, bool blocking) { return fcntl(handle, F_SETFL, blocking ? 0 : O_NONBLOCK); }

int set_receive_timeout(int handle, Nanos max_wait_ns) {
  timeval max_wait{};  // zero is no limit
  if (max_wait_ns < kForever)
    max_wait = {max_wait_ns / kSecond, ((max_wait_ns % kSecond) / kMicrosecond) | 1};
  return setsockopt(handle, SOL_SOCKET, SO_RCVTIMEO, &max_wait, sizeof max_wait);
}

template <auto Call, class... Arguments>
int with_count(Arguments... arguments) {
  return counted(Call(arguments...));
}

// The end of a Multipath TCP connection wipes the records of its subflows, so they are read before it.
int shut_down(int handle, int how) {
  int protocol = 0;
  socklen_t length = sizeof protocol;
  if (getsockopt(handle, SOL_SOCKET, SO_PROTOCOL, &protocol, &length) == 0 && protocol == kProtocolMptcp)
    multipath_state(handle);
  return ::shutdown(handle, how);
}

// One of SO_MEMINFO's words.
std::optional<std::uint64_t> memory_info(const Socket& socket, std::size_t word) {
  constexpr int kMemoryInfo = 55;
  const auto words = socket.get<std::array<std::uint32_t, 9>>(SOL_SOCKET, kMemoryInfo);
  if (!words) return std::nullopt;
  return words->at(word);
}

}  // namespace

std::string describe(int code) { return std::generic_category().message(code); }

const SocketCalls& system_calls() {
  static const SocketCalls kCalls{with_count<::socket>,
                                  with_count<::bind>,
                                  with_count<::listen>,
                                  with_count<::accept>,
                                  with_count<::connect>,
                                  with_count<shut_down>,
                                  with_count<::close>,
                                  with_count<::getsockname>,
                                  with_count<::setsockopt>,
                                  with_count<::getsockopt>,
                                  preloaded() ? ::sendto : send_directly,
                                  preloaded() ? ::recvfrom : receive_directly,
                                  with_count<poll_for>,
                                  with_count<set_blocking>,
                                  with_count<set_receive_timeout>,
                                  true,
                                  preloaded()};
  return kCalls;
}

std::optional<TcpState> tcp_state(const Socket& socket) {
  // An rsocket would make figures up, and an SMC socket answer for the idle connection of its handshake.
  if (!socket.calls().kernel) return std::nullopt;
  const int protocol = socket.get(SOL_SOCKET, SO_PROTOCOL).value_or(IPPROTO_TCP);
  if (protocol != IPPROTO_TCP && protocol != kProtocolMptcp) return std::nullopt;
  if (const auto state = protocol == kProtocolMptcp ? multipath_state(socket.handle()) : std::nullopt)
    return state->sum;
  const auto info = socket.get<TcpInfo>(IPPROTO_TCP, TCP_INFO);
  return info ? std::optional(state_of(*info)) : std::nullopt;
}

std::optional<std::uint64_t> receive_drops(const Socket& socket) {
  constexpr std::size_t kDrops = 8;  // SK_MEMINFO_DROPS
  return memory_info(socket, kDrops);
}

std::optional<std::uint64_t> send_queue_bytes(const Socket& socket) {
  constexpr std::size_t kSendAllocated = 2;  // SK_MEMINFO_WMEM_ALLOC
  return memory_info(socket, kSendAllocated);
}

}  // namespace socklab
