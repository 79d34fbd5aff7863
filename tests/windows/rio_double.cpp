// Registered I/O's function table, over overlapped calls. It moves real bytes, and ends the process on
// each breach of the contract that Microsoft documents.
//
// Bytes travel through copies. A receive's buffer is filled with a pattern from its post until its result
// is dequeued, and a send's whole registration is compared at those two moments: a write in between shows,
// and a read finds no message.
//
// When the peer closes its direction of a stream, Wine ends every call that waits on the socket as a success:
// a send with bytes left over, and a receive behind another with none. Windows lets them run on. So Wine is
// given one call at a time in each direction of a stream, and a send that it cut is resumed.
#include <algorithm>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "doubles.hpp"

extern "C" {
extern BOOL (*real_GetQueuedCompletionStatus)(HANDLE, DWORD*, ULONG_PTR*, OVERLAPPED**,
                                              DWORD) asm("__real___imp_GetQueuedCompletionStatus");
}

namespace {

using namespace socklab;
using doubles::breach;

constexpr char kPattern = '\xDB';

struct Registration {
  std::span<char> memory;
  bool sending = false;
  std::map<const char*, const char*> receiving;  // from begin to end
};

struct Request;

struct Completions {
  DWORD free_places;
  rio::Notification notification;
  std::deque<Request*> done;
  doubles::Sharing sharing;
  bool asked = false;
  int packets = 0;  // posted, and not yet taken
  DWORD woken = 0;  // the thread that took the last
};

struct Direction {
  ULONG room;
  Completions* completions;
  std::vector<Request*> deferred;
  std::deque<Request*> in_turn;  // of a stream; Wine has only the first
};

struct Requests {
  SOCKET socket;
  bool stream;
  void* context;
  Direction receives, sends;
  doubles::Sharing sharing;
};

struct Request {
  OVERLAPPED overlapped;
  Requests* queue;
  bool sends;
  void* context;
  Registration* registration;
  std::span<char> data, remote;
  std::vector<char> copy;  // of a send's registration, or for a receive's bytes
  SOCKADDR_INET address{};
  int address_length = sizeof address;
  LONG status = 0;
  DWORD transferred = 0;

  [[nodiscard]] Direction& direction() const { return sends ? queue->sends : queue->receives; }
};

std::mutex mutex;  // guards all of the double
std::map<rio::BufferId, std::unique_ptr<Registration>> registrations;
std::list<Completions> completion_queues;
std::list<Requests> request_queues;
std::map<const Direction*, DWORD> deferring;  // the thread that owes each a commit

void notify_if_due(Completions& queue) {
  if (!queue.asked || queue.done.empty()) return;
  queue.asked = false;
  ++queue.packets;
  PostQueuedCompletionStatus(queue.notification.port, 0, reinterpret_cast<ULONG_PTR>(queue.notification.key),
                             static_cast<OVERLAPPED*>(queue.notification.overlapped));
}

void complete(Request& request) {
  request.direction().completions->done.push_back(&request);
  notify_if_due(*request.direction().completions);
}

void complete_late(Request* request) {
  Sleep(300);
  const std::scoped_lock lock(mutex);
  complete(*request);
}

// Gives Wine what is left of the request. False if that failed at once, so that no packet follows.
bool execute(Request& request) {
  const SOCKET socket = request.queue->socket;
  const std::size_t offset = request.sends ? request.data.data() - request.registration->memory.data() : 0;
  WSABUF buffer{static_cast<ULONG>(request.data.size() - request.transferred),
                request.copy.data() + offset + request.transferred};
  auto* address = request.remote.empty() ? nullptr : reinterpret_cast<sockaddr*>(&request.address);
  DWORD flags = 0;
  request.overlapped = {};
  const int result =
      request.sends
          ? WSASendTo(socket, &buffer, 1, nullptr, 0, address,
                      address != nullptr ? request.address_length : 0, &request.overlapped, nullptr)
          : WSARecvFrom(socket, &buffer, 1, nullptr, &flags, address,
                        address != nullptr ? &request.address_length : nullptr, &request.overlapped, nullptr);
  const int error = result == 0 ? 0 : WSAGetLastError();
  if (error == 0 || error == WSA_IO_PENDING || (error == WSAEMSGSIZE && !request.sends)) return true;
  request.status = error;
  return false;
}

// Completes a request, and starts the next of its stream. An error ends all those that wait behind it.
void finish(Request& request) {
  std::deque<Request*>& in_turn = request.direction().in_turn;
  const LONG status = request.status;
  if (request.sends && doubles::enabled("slow-sends")) {
    std::thread(complete_late, &request).detach();
  } else {
    complete(request);
  }
  if (in_turn.empty()) return;
  in_turn.pop_front();
  if (in_turn.empty()) return;
  Request& next = *in_turn.front();
  next.status = status;
  if (status != 0 || !execute(next)) finish(next);
}

void commit(Request& request) {
  std::deque<Request*>& in_turn = request.direction().in_turn;
  if (request.queue->stream) in_turn.push_back(&request);
  if (in_turn.size() <= 1 && !execute(request)) finish(request);
}

[[noreturn]] void pump(HANDLE port) {
  while (true) {
    DWORD transferred = 0;
    DWORD flags = 0;
    ULONG_PTR key = 0;
    OVERLAPPED* overlapped = nullptr;
    const bool fine = real_GetQueuedCompletionStatus(port, &transferred, &key, &overlapped, INFINITE) != 0;
    const std::scoped_lock lock(mutex);
    Request& request = *reinterpret_cast<Request*>(overlapped);
    request.transferred += transferred;
    if (!fine &&
        WSAGetOverlappedResult(request.queue->socket, overlapped, &transferred, FALSE, &flags) == 0) {
      request.status = WSAGetLastError();
    }
    const bool cut = fine && request.sends && request.transferred < request.data.size();
    if (!cut || !execute(request)) finish(request);
  }
}

HANDLE start_pump() {
  HANDLE port = CreateIoCompletionPort(INVALID_HANDLE_VALUE, nullptr, 0, 0);
  std::thread(pump, port).detach();
  return port;
}

bool is_stream(SOCKET socket) {
  int type = 0;
  int length = sizeof type;
  getsockopt(socket, SOL_SOCKET, SO_TYPE, reinterpret_cast<char*>(&type), &length);
  return type == SOCK_STREAM;
}

std::span<char> resolve(const rio::Slice& slice) {
  const auto found = registrations.find(slice.buffer);
  if (found == registrations.end() ||
      std::size_t{slice.offset} + slice.length > found->second->memory.size()) {
    breach("a buffer lies outside every registration");
  }
  return found->second->memory.subspan(slice.offset, slice.length);
}

void claim(Request& request) {
  Registration& registration = *request.registration;
  if (registration.sending || (request.sends && !registration.receiving.empty())) {
    breach("a registration with a send in flight was used for another request");
  }
  if (request.sends) {
    registration.sending = true;
    request.copy.assign(registration.memory.begin(), registration.memory.end());
    if (!request.remote.empty()) std::memcpy(&request.address, request.remote.data(), sizeof request.address);
    return;
  }
  const char* end = request.data.data() + request.data.size();
  const auto after = registration.receiving.lower_bound(end);
  if (after != registration.receiving.begin() && std::prev(after)->second > request.data.data()) {
    breach("a buffer was posted while it was in flight");
  }
  registration.receiving[request.data.data()] = end;
  request.copy.resize(request.data.size());
  std::ranges::fill(request.data, kPattern);
  std::ranges::fill(request.remote, kPattern);
}

void release(Request& request) {
  Registration& registration = *request.registration;
  ++request.direction().room;
  if (request.sends) {
    if (!std::ranges::equal(request.copy, registration.memory))
      breach("a send's buffer was touched in flight");
    registration.sending = false;
    return;
  }
  const auto untouched = [](std::span<char> bytes) {
    return std::ranges::count(bytes, kPattern) == std::ssize(bytes);
  };
  if (!untouched(request.data) || !untouched(request.remote))
    breach("a receive's buffer was touched in flight");
  registration.receiving.erase(request.data.data());
  std::memcpy(request.data.data(), request.copy.data(), request.transferred);
  if (!request.remote.empty()) std::memcpy(request.remote.data(), &request.address, sizeof request.address);
}

template <bool kSends>
BOOL post_ex(rio::RequestQueue handle, rio::Slice* data, ULONG count, rio::Slice* local, rio::Slice* remote,
             rio::Slice* control, rio::Slice* result_flags, DWORD flags, void* context) {
  const std::scoped_lock lock(mutex);
  Requests& queue = *static_cast<Requests*>(handle);
  queue.sharing.use("threads used a request queue without a lock");
  if (count != 1 || local != nullptr || control != nullptr || result_flags != nullptr ||
      (flags & ~rio::kDefer) != 0 || (remote != nullptr && remote->length < sizeof(SOCKADDR_INET))) {
    breach("a request has arguments that are invalid, or that the double does not know");
  }
  Direction& direction = kSends ? queue.sends : queue.receives;
  if (direction.room-- == 0) breach("a request queue is overfull");
  auto* request = new Request{{},
                              &queue,
                              kSends,
                              context,
                              static_cast<Registration*>(data->buffer),
                              resolve(*data),
                              remote != nullptr ? resolve(*remote) : std::span<char>()};
  claim(*request);
  direction.deferred.push_back(request);
  deferring[&direction] = GetCurrentThreadId();
  if ((flags & rio::kDefer) != 0) return TRUE;
  deferring.erase(&direction);
  for (Request* committed : std::exchange(direction.deferred, {})) commit(*committed);
  return TRUE;
}

template <bool kSends>
BOOL post(rio::RequestQueue queue, rio::Slice* data, ULONG count, DWORD flags, void* context) {
  return post_ex<kSends>(queue, data, count, nullptr, nullptr, nullptr, nullptr, flags, context);
}

rio::CompletionQueue create_completion_queue(DWORD size, rio::Notification* notification) {
  const std::scoped_lock lock(mutex);
  if (size == 0 || size > rio::kLargestQueue ||
      (notification != nullptr && (notification->type != rio::kNotifyPort || notification->port == nullptr ||
                                   notification->overlapped == nullptr))) {
    breach("a completion queue has an invalid size or notification");
  }
  return &completion_queues.emplace_back(
      Completions{size, notification != nullptr ? *notification : rio::Notification{}});
}

rio::RequestQueue create_request_queue(SOCKET socket, ULONG receives, ULONG buffers_a_receive, ULONG sends,
                                       ULONG buffers_a_send, rio::CompletionQueue for_receives,
                                       rio::CompletionQueue for_sends, void* context) {
  static HANDLE port = start_pump();
  const std::scoped_lock lock(mutex);
  if (!doubles::opened_for_rio(socket)) breach("a socket was not opened for Registered I/O");
  if (buffers_a_receive != 1 || buffers_a_send != 1) breach("a request may have only one buffer");
  if (CreateIoCompletionPort(ULongToHandle(socket), port, 0, 0) == nullptr)
    breach("a socket got two request queues");
  const auto reserve = [](rio::CompletionQueue handle, ULONG places) {
    auto* queue = static_cast<Completions*>(handle);
    if (queue->free_places < places) breach("a completion queue is overfull");
    queue->free_places -= places;
    return Direction{places, queue};
  };
  return &request_queues.emplace_back(Requests{socket, is_stream(socket), context,
                                               reserve(for_receives, receives), reserve(for_sends, sends)});
}

ULONG dequeue_completion(rio::CompletionQueue handle, rio::Result* into, ULONG most) {
  std::unique_lock lock(mutex);
  Completions& queue = *static_cast<Completions*>(handle);
  queue.sharing.use("threads used a completion queue without a lock");
  if (doubles::enabled("corrupt-queue")) return rio::kCorruptQueue;
  ULONG count = 0;
  for (; count < most && !queue.done.empty(); ++count, queue.done.pop_front()) {
    const std::unique_ptr<Request> request(queue.done.front());
    release(*request);
    into[count] = {request->status, request->transferred, request->queue->context, request->context};
  }
  if (doubles::enabled("reversed-results")) std::reverse(into, into + count);
  lock.unlock();
  if (count == 0) SwitchToThread();  // the pump shares its CPUs with whoever spins here
  return count;
}

INT notify(rio::CompletionQueue handle) {
  const std::scoped_lock lock(mutex);
  Completions& queue = *static_cast<Completions*>(handle);
  if (queue.notification.port == nullptr) breach("a polled queue was asked to notify");
  if (queue.asked) breach("a notification was asked for twice");
  queue.asked = true;
  queue.woken = 0;
  notify_if_due(queue);
  return ERROR_SUCCESS;
}

rio::BufferId register_buffer(char* data, DWORD length) {
  const std::scoped_lock lock(mutex);
  auto registration = std::make_unique<Registration>(Registration{{data, length}});
  const rio::BufferId id = registration.get();
  registrations[id] = std::move(registration);
  return id;
}

void deregister_buffer(rio::BufferId id) {
  const std::scoped_lock lock(mutex);
  const Registration& registration = *registrations.at(id);
  if (registration.sending || !registration.receiving.empty()) breach("a buffer was deregistered in flight");
  registrations.erase(id);
}

}  // namespace

rio::Functions doubles::rio_functions() {
  return {.size = sizeof(rio::Functions),
          .receive = post<false>,
          .receive_ex = post_ex<false>,
          .send = post<true>,
          .send_ex = post_ex<true>,
          .create_completion_queue = create_completion_queue,
          .create_request_queue = create_request_queue,
          .dequeue_completion = dequeue_completion,
          .deregister_buffer = deregister_buffer,
          .notify = notify,
          .register_buffer = register_buffer};
}

// A thread may wait while a notification is asked for, lies in the port, or has woken another thread.
INTERPOSE(BOOL, GetQueuedCompletionStatus,
          (HANDLE port, DWORD* transferred, ULONG_PTR* key, OVERLAPPED** overlapped, DWORD timeout_ms)) {
  const DWORD thread = GetCurrentThreadId();
  std::unique_lock lock(mutex);
  const auto found = std::ranges::find(completion_queues, port,
                                       [](const Completions& each) { return each.notification.port; });
  Completions* queue = found != completion_queues.end() ? &*found : nullptr;
  if (queue != nullptr && !queue->asked && queue->packets == 0 &&
      (queue->woken == 0 || queue->woken == thread)) {
    breach("a thread waits for a notification that nobody asked for");
  }
  for (const auto& [direction, debtor] : deferring) {
    if (debtor == thread) breach("a thread waits with deferred requests uncommitted");
  }
  lock.unlock();
  if (real_GetQueuedCompletionStatus(port, transferred, key, overlapped, timeout_ms) == 0) return FALSE;
  if (queue == nullptr) return TRUE;
  lock.lock();
  --queue->packets;
  queue->woken = thread;
  return TRUE;
}
