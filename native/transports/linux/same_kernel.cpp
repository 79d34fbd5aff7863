// `unix` and `shm`, and how descriptors pass between two agents that share a kernel but no ancestor.
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <random>

#include "engines/ring.hpp"
#include "transports/linux/transports.hpp"
#include "transports/stream_sockets.hpp"

namespace socklab {
namespace {

// An abstract Unix address has no file, so nothing is left behind however the agent ends.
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

constexpr std::size_t kMostHandles = 4;

// One byte, with descriptors attached.
struct DescriptorMessage {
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

void serve_descriptors(const Socket& listener, const std::vector<int>& handles) {
  while (true) {
    const Socket client(system_calls(), accept(listener.handle(), nullptr, nullptr));
    if (!client && errno != EINTR && errno != ECONNABORTED) return;
    const auto peer = client.get<ucred>(SOL_SOCKET, SO_PEERCRED);
    if (!peer || (peer->uid != geteuid() && peer->uid != 0)) continue;
    DescriptorMessage message;
    const std::size_t size = handles.size() * sizeof(int);
    auto* attached = reinterpret_cast<cmsghdr*>(message.control.data());
    attached->cmsg_len = CMSG_LEN(size);
    attached->cmsg_level = SOL_SOCKET;
    attached->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(attached), handles.data(), size);
    message.header.msg_controllen = CMSG_SPACE(size);
    sendmsg(client.handle(), &message.header, 0);
  }
}

// From another network namespace the abstract socket is out of sight; pidfd_getfd (Linux 5.6) is not.
std::vector<Descriptor> copy_from_process(const ListenAddress& endpoint) {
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

// `unix`: stream sockets with an abstract address.
class Unix final : public StreamSockets {
 public:
  using StreamSockets::StreamSockets;

  ListenAddress listen() override {
    StreamSockets::listen();
    return {.rendezvous = name_};
  }

 private:
  [[nodiscard]] Address listening_address() const override { return abstract_address(name_); }
  [[nodiscard]] Address peer_address() const override { return abstract_address(hop().peer.rendezvous); }

  std::string name_ = unique_name();
};

// `shm`: the receiver makes one nameless file with every flow's rings, and hands it to the senders.
class SharedMemory final : public Transport {
 public:
  using Transport::Transport;

  ListenAddress listen() override {
    memory_ = os::Memory::shareable(total_bytes());
    ListenAddress endpoint;
    offer_descriptors({memory_.file()}, endpoint);
    return endpoint;
  }

  void accept() override {
    for (std::uint32_t sender = 0; sender < hop().senders; ++sender) add_flows(sender);
  }

  void connect() override {
    memory_ = os::Memory::adopt(fetch_descriptors(hop().peer)[0].release());
    if (memory_.size() != total_bytes()) throw_error("ends_disagree", "the rings' size");
    add_flows(hop().index);
  }

 private:
  [[nodiscard]] std::size_t total_bytes() const { return flow_bytes_ * hop().senders * hop().settings.flows; }

  void add_flows(std::size_t sender) {
    const std::uint32_t each = hop().settings.flows;
    for (std::uint32_t id = 0; id < each; ++id) {
      add_flow({}, sender, id).shared = memory_.data() + (((sender * each) + id) * flow_bytes_);
    }
  }

  std::size_t flow_bytes_ = RingLayout(hop().settings).bytes();
  os::Memory memory_;
};

}  // namespace

void offer_descriptors(std::vector<int> handles, ListenAddress& endpoint) {
  endpoint.rendezvous = unique_name();
  endpoint.pid_namespace = pid_namespace();
  endpoint.pid = getpid();
  endpoint.handles = handles;
  Socket listener = open_unix();
  bind_socket(listener, abstract_address(endpoint.rendezvous));
  checked(listen(listener.handle(), SOMAXCONN), "listen");
  // It sleeps in accept until the process ends.
  std::thread([listener = std::move(listener), handles = std::move(handles)] {
    serve_descriptors(listener, handles);
  }).detach();
}

std::vector<Descriptor> fetch_descriptors(const ListenAddress& endpoint) {
  const Socket socket = open_unix();
  const Address address = abstract_address(endpoint.rendezvous);
  std::vector<Descriptor> fetched;
  DescriptorMessage message;
  if (connect(socket.handle(), address.get(), address.length) < 0) {
    fetched = copy_from_process(endpoint);
  } else if (recvmsg(socket.handle(), &message.header, 0) == 1 && message.header.msg_controllen > 0) {
    const auto* attached = reinterpret_cast<const cmsghdr*>(message.control.data());
    std::array<int, kMostHandles> handles{};
    std::memcpy(handles.data(), CMSG_DATA(attached), sizeof handles);
    for (std::size_t i = 0; i < (attached->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++i)
      fetched.emplace_back(handles[i]);
  }
  throw_if(fetched.empty() || fetched.size() != endpoint.handles.size(), "cannot_share");
  return fetched;
}

std::unique_ptr<Transport> make_unix(const Hop& hop) { return std::make_unique<Unix>(hop); }

std::unique_ptr<Transport> make_shm(const Hop& hop) { return std::make_unique<SharedMemory>(hop); }

}  // namespace socklab
