// Commits the breach that its argument names, to show that the double catches it. "none" commits none.
#include <cstdio>
#include <map>
#include <mutex>

#include "doubles.hpp"
#include "platform/windows/win32.hpp"

namespace {

using namespace socklab;

// A datagram socket that is connected to itself, with room for two requests each way.
struct Bench {
  Bench() {
    const Address any = Address::parse("127.0.0.1", 0);
    checked(socket.calls().bind(socket.handle(), any.get(), any.length), "bind");
    const Address own = socket.local_address();
    checked(socket.calls().connect(socket.handle(), own.get(), own.length), "connect");
    lock.enable(true);
  }

  static Socket open(const SocketCalls& calls) { return {calls, calls.socket(AF_INET, SOCK_DGRAM, 0)}; }

  void receive(ULONG offset = 0, DWORD flags = 0) const {
    rio::Slice slice{in_id, offset, 8};
    rio.receive(requests, &slice, 1, flags, nullptr);
  }
  void send(ULONG offset = 0) const {
    rio::Slice slice{out_id, offset, 8};
    rio.send(requests, &slice, 1, 0, nullptr);
  }
  ULONG dequeue() const {  // NOLINT(modernize-use-nodiscard)
    rio::Result result{};
    return rio.dequeue_completion(completions, &result, 1);
  }
  void wait() const {
    DWORD transferred = 0;
    ULONG_PTR key = 0;
    OVERLAPPED* packet = nullptr;
    GetQueuedCompletionStatus(port, &transferred, &key, &packet, 60'000);
  }
  void collect(ULONG count) const {
    for (; count > 0; count -= dequeue()) {
      rio.notify(completions);
      wait();
    }
  }

  rio::Functions rio = doubles::rio_functions();
  Socket socket = open(win32::registered_calls());
  HANDLE port = CreateIoCompletionPort(INVALID_HANDLE_VALUE, nullptr, 0, 0);
  OVERLAPPED overlapped{};
  rio::Notification notification{rio::kNotifyPort, port, nullptr, &overlapped};
  rio::CompletionQueue completions = rio.create_completion_queue(4, &notification);
  rio::RequestQueue requests =
      rio.create_request_queue(socket.handle(), 2, 1, 2, 1, completions, completions, nullptr);
  std::array<char, 32> in{};
  std::array<char, 32> out{"payload"};
  rio::BufferId in_id = rio.register_buffer(in.data(), in.size());
  rio::BufferId out_id = rio.register_buffer(out.data(), out.size());
  win32::Lock lock;
};

void keep_the_contract(Bench& b) {
  const auto locked = [&](auto action) {
    const std::scoped_lock guard(b.lock);
    action();
  };
  locked([&] { b.receive(0, rio::kDefer); });
  std::thread([&] { locked([&] { b.receive(8); }); }).join();
  locked([&] { b.send(); });
  b.collect(2);
  std::puts(b.in.data());
}

void attach(Bench& b, const SocketCalls& calls) {
  b.rio.create_request_queue(Bench::open(calls).handle(), 1, 1, 1, 1, b.completions, b.completions, nullptr);
}

// clang-format off
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const std::map<std::string_view, void (*)(Bench&)> kBreaches{
    {"none", keep_the_contract},
    {"unlocked-requests", [](Bench& b) { b.receive(); std::thread([&] { b.receive(8); }).join(); }},
    {"unlocked-completions", [](Bench& b) { b.dequeue(); std::thread([&] { b.dequeue(); }).join(); }},
    {"never-armed", [](Bench& b) { b.send(); b.wait(); }},
    {"not-re-armed", [](Bench& b) { b.send(); b.collect(1); b.send(); b.wait(); }},
    {"armed-twice", [](Bench& b) { b.rio.notify(b.completions); b.rio.notify(b.completions); }},
    {"overfull-requests", [](Bench& b) { b.receive(); b.receive(8); b.receive(16); }},
    {"overfull-completions", [](Bench& b) { attach(b, win32::registered_calls()); }},
    {"send-touched", [](Bench& b) { b.send(); b.out[0] = 'P'; b.collect(1); }},
    {"receive-touched", [](Bench& b) { b.receive(); b.in[0] = 'P'; b.send(); b.collect(2); }},
    {"posted-twice", [](Bench& b) { b.receive(); b.receive(4); }},
    {"registration-shared", [](Bench& b) { b.send(); b.send(8); }},
    {"deregistered", [](Bench& b) { b.receive(); b.rio.deregister_buffer(b.in_id); }},
    {"out-of-bounds", [](Bench& b) { b.receive(28); }},
    {"uncommitted", [](Bench& b) { b.receive(0, rio::kDefer); b.collect(1); }},
    {"plain-socket", [](Bench& b) { attach(b, system_calls()); }},
};
// clang-format on

}  // namespace

int main(int count, char** arguments) try {
  os::initialise();
  Bench bench;
  kBreaches.at(count > 1 ? arguments[1] : "")(bench);
  std::fflush(stdout);
  std::_Exit(EXIT_SUCCESS);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return EXIT_FAILURE;
}
