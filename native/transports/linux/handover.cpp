// Passing descriptors between two agents that share a kernel but no ancestor.
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <cstring>
#include <random>

#include "transports/linux/same_kernel.hpp"
#include "transports/options.hpp"

namespace socklab {
namespace {

constexpr std::size_t kMostHandles = 4;

// One byte, with descriptors attached.
struct Parcel {
  char byte = 0;
  iovec vector{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostHandles * sizeof(int))> control{};
  msghdr header{
      .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

Socket open_unix() { return {system_calls(), checked(socket(AF_UNIX, SOCK_STREAM, 0), "socket")}; }

std::string pid_namespace() {
  struct stat status{};
  return stat("/proc/self/ns/pid", &status) == 0 ? std::to_string(status.st_ino) : "";
}

void hand_out(const Socket& listener, const std::vector<int>& handles) {
  while (true) {
    const Socket guest(system_calls(), accept(listener.handle(), nullptr, nullptr));
    if (!guest && errno != EINTR && errno != ECONNABORTED) return;
    const auto peer = guest.get<ucred>(SOL_SOCKET, SO_PEERCRED);
    if (!peer || (peer->uid != geteuid() && peer->uid != 0)) continue;
    Parcel parcel;
    const std::size_t size = handles.size() * sizeof(int);
    auto* attached = reinterpret_cast<cmsghdr*>(parcel.control.data());
    attached->cmsg_len = CMSG_LEN(size);
    attached->cmsg_level = SOL_SOCKET;
    attached->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(attached), handles.data(), size);
    parcel.header.msg_controllen = CMSG_SPACE(size);
    sendmsg(guest.handle(), &parcel.header, 0);
  }
}

// From another network namespace the abstract socket is out of sight; pidfd_getfd (Linux 5.6) is not.
std::vector<Descriptor> copy_from_process(const Endpoint& endpoint) {
  constexpr long kPidfdOpen = 434;
  constexpr long kPidfdGetfd = 438;
  std::vector<Descriptor> fetched;
  if (endpoint.pid_namespace.empty() || endpoint.pid_namespace != pid_namespace()) return fetched;
  const Descriptor process(syscall(kPidfdOpen, endpoint.pid, 0));
  for (const int handle : endpoint.handles) {
    Descriptor copy(syscall(kPidfdGetfd, process.get(), handle, 0));
    if (copy.get() >= 0) fetched.push_back(std::move(copy));
  }
  return fetched;
}

}  // namespace

Address abstract_address(const std::string& name) {
  Address address;
  constexpr std::size_t kStart = offsetof(sockaddr_un, sun_path) + 1;
  address.get()->sa_family = AF_UNIX;
  address.length = kStart + name.copy(&address.bytes[kStart], address.bytes.size() - kStart);
  return address;
}

std::string unique_name() {
  std::random_device random;
  return "socklab-" + std::to_string(random()) + std::to_string(random());
}

void offer_descriptors(std::vector<int> handles, Endpoint& endpoint) {
  endpoint.rendezvous = unique_name();
  endpoint.pid_namespace = pid_namespace();
  endpoint.pid = getpid();
  endpoint.handles = handles;
  Socket listener = open_unix();
  bind_socket(listener, abstract_address(endpoint.rendezvous));
  checked(listen(listener.handle(), SOMAXCONN), "listen");
  // It sleeps in accept until the process ends.
  std::thread([listener = std::move(listener), handles = std::move(handles)] {
    hand_out(listener, handles);
  }).detach();
}

std::vector<Descriptor> fetch_descriptors(const Endpoint& endpoint) {
  const Socket socket = open_unix();
  const Address address = abstract_address(endpoint.rendezvous);
  std::vector<Descriptor> fetched;
  Parcel parcel;
  if (connect(socket.handle(), address.get(), address.length) < 0) {
    fetched = copy_from_process(endpoint);
  } else if (recvmsg(socket.handle(), &parcel.header, 0) == 1 && parcel.header.msg_controllen > 0) {
    const auto* attached = reinterpret_cast<const cmsghdr*>(parcel.control.data());
    std::array<int, kMostHandles> handles{};
    std::memcpy(handles.data(), CMSG_DATA(attached), sizeof handles);
    for (std::size_t i = 0; i < (attached->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++i)
      fetched.emplace_back(handles[i]);
  }
  if (fetched.empty() || fetched.size() != endpoint.handles.size()) {
    throw Unsupported(
        "the sender cannot get at what the receiver shares",
        "run both as the same user, in one network namespace or else in one PID namespace as root");
  }
  return fetched;
}

}  // namespace socklab
