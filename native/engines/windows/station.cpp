#include "engines/windows/station.hpp"

#include "workloads/job.hpp"

namespace socklab {
namespace {

// A slot is an Address, and on the next cache line its data: RIO wants both in registered memory.
constexpr std::size_t kSlotHead = kCacheLine;
static_assert(sizeof(Address) <= kSlotHead && sizeof(Address::bytes) >= sizeof(SOCKADDR_INET));

constexpr std::size_t kBudget =
    64 << 20;  // for the slots of one direction, where their number is ours to pick

std::size_t stride_for(std::size_t bytes) { return kSlotHead + round_up(bytes, kCacheLine); }

Address* address_in_slot(std::byte* data) { return reinterpret_cast<Address*>(data - kSlotHead); }

std::uint32_t receives_a_flow(const EngineSetup& setup) {
  const Settings& settings = *setup.settings;
  const std::size_t flows = setup.flows.size();
  if (settings.ring_buffers != 0) return std::max<std::size_t>(settings.ring_buffers / flows, 1);
  // A stream waits in the socket's buffer. RIO is given a second receive, for while the first is being read.
  if (!settings.datagrams()) return settings.engine == "rio" ? 2 : 1;
  if (settings.workload == "flood" && setup.flows[0]->connects) return 1;
  constexpr std::size_t kFew = 4;
  if (setup.lockstep) return kFew;
  const std::size_t threads = setup.job->shared_flows ? settings.threads : 1;
  const std::size_t wanted = std::clamp<std::size_t>(2 * threads * settings.batch, 1024, 32768);
  return std::max(std::min(wanted, kBudget / stride_for(setup.receive_bytes)) / flows, kFew);
}

std::size_t largest_send(const EngineSetup& setup) {
  if (setup.send_bytes == 0) return 0;
  return setup.constant ? setup.settings->size : setup.send_bytes / (setup.flows.size() * setup.max_buffers);
}

QueueShape shape_for(const EngineSetup& setup, bool pooled) {
  const std::uint32_t receives = receives_a_flow(setup);
  std::size_t sends = setup.send_bytes == 0 ? 0 : setup.max_buffers;
  // A send's completion may lie behind one for every receive, and each of those is answered first.
  if (pooled && sends > 0)
    sends += std::min<std::size_t>(receives, kBudget / stride_for(largest_send(setup)));
  return {{setup.flows.begin(), setup.flows.end()},
          receives,
          static_cast<std::uint32_t>(sends),
          setup.job->shared_flows || setup.settings->reposter};
}

os::Memory slots_for(std::size_t count, std::size_t bytes) {
  constexpr std::size_t kMostBytes = std::size_t{1} << 30;
  if (count * stride_for(bytes) > kMostBytes) {
    throw Unsupported("the buffers of one completion queue would take over 1 GiB",
                      "lower `size`, `depth`, `flows` or `ring_buffers`");
  }
  return os::Memory(count * stride_for(bytes));
}

}  // namespace

Station::Station(const EngineSetup& setup)
    : pooled_(setup.job->shared_flows && setup.settings->datagrams()),
      // While RIO sends from a registration, no part of it may be used for anything else. So each send
      // has a registration of its own.
      copies_(pooled_ || setup.settings->engine == "rio"),
      constant_(setup.constant),
      reposter_(setup.settings->reposter),
      send_slot_bytes_(largest_send(setup)),
      shape_(shape_for(setup, pooled_)),
      send_memory_(pooled_ ? 0 : setup.send_bytes),
      receive_slots_(slots_for(setup.flows.size() * shape_.receives, setup.receive_bytes)),
      send_slots_(slots_for(copies_ ? setup.flows.size() * shape_.sends : 0, send_slot_bytes_)),
      receives_(setup.flows.size() * shape_.receives),
      sends_(setup.flows.size() * shape_.sends),
      lines_(setup.flows.size()),
      queue_((setup.settings->engine == "rio" ? make_rio_queue : make_iocp_queue)(*setup.settings, shape_)) {
  for (std::size_t flow = 0; flow < lines_.size(); ++flow) {
    lines_[flow].receives = std::span(receives_).subspan(flow * shape_.receives, shape_.receives);
    lines_[flow].sends = std::span(sends_).subspan(flow * shape_.sends, shape_.sends);
    lines_[flow].lock.enable(setup.job->shared_flows);
  }
  pool_lock_.enable(pooled_);
  lay_out_sends();
  lay_out_receives(setup);
  if (reposter_) std::thread([this] { run_reposter(); }).detach();
}

void Station::lay_out_receives(const EngineSetup& setup) {
  const std::size_t stride = stride_for(setup.receive_bytes);
  queue_->enrol(receives_, {receive_slots_.data(), receive_slots_.size()});
  std::vector<Operation*> all;
  all.reserve(receives_.size());
  for (Operation& receive : receives_) {
    receive.flow = all.size() / shape_.receives;
    receive.data = receive_slots_.data() + (all.size() * stride) + kSlotHead;
    receive.size = setup.receive_bytes;
    if (setup.sources) receive.address = std::construct_at(address_in_slot(receive.data));
    all.push_back(&receive);
  }
  post_by_flow(all);
}

void Station::lay_out_sends() {
  const std::size_t stride = stride_for(send_slot_bytes_);
  for (std::size_t i = 0; i < sends_.size(); ++i) {
    Operation& send = sends_[i];
    send.sends = true;
    send.flow = i / shape_.sends;
    if (pooled_) pool_.push_back(&send);
    if (!copies_) continue;
    std::byte* slot = send_slots_.data() + (i * stride);
    send.data = slot + kSlotHead;
    queue_->enrol({&send, 1}, {slot, stride});
  }
}

void Station::load(Operation& send, const Buffer& buffer) const {
  send.size = buffer.size;
  if (!copies_) {  // the system only reads them
    send.data = const_cast<std::byte*>(buffer.data);
    send.address = const_cast<Address*>(buffer.to);
    return;
  }
  if (buffer.size > send_slot_bytes_)
    throw std::logic_error("a buffer is larger than its share of the send memory");
  if (!constant_ || send.copy_of != buffer.data) std::memcpy(send.data, buffer.data, buffer.size);
  send.copy_of = buffer.data;
  send.address = buffer.to == nullptr ? nullptr : std::construct_at(address_in_slot(send.data), *buffer.to);
}

bool Station::draw(std::span<Operation*> into) {
  const std::scoped_lock lock(pool_lock_);
  if (pool_.size() < into.size()) return false;
  std::ranges::copy(std::span(pool_).last(into.size()), into.begin());
  pool_.resize(pool_.size() - into.size());
  return true;
}

void Station::give_back(Operation& send) {
  const std::scoped_lock lock(pool_lock_);
  pool_.push_back(&send);
}

void Station::repost(std::span<Operation* const> receives) {
  if (!reposter_) {
    post_by_flow(receives);
    return;
  }
  if (reposter_failed_.load(std::memory_order_acquire)) std::rethrow_exception(reposter_failure_);
  for (std::size_t i = 1; i < receives.size(); ++i) receives[i - 1]->next = receives[i];
  Operation* top = returned_.load(std::memory_order_relaxed);
  do {
    receives.back()->next = top;
  } while (!returned_.compare_exchange_weak(top, receives.front()));
  reposter_bell_.ring();
}

void Station::post_by_flow(std::span<Operation* const> receives) {
  while (!receives.empty()) {
    std::size_t count = 1;
    while (count < receives.size() && receives[count]->flow == receives[0]->flow) ++count;
    queue_->post(receives.first(count));
    receives = receives.subspan(count);
  }
}

// Takes all that has been returned in one exchange, so the I/O threads never wait for a request queue.
void Station::run_reposter() {
  std::vector<Operation*> receives;
  receives.reserve(receives_.size());
  try {
    while (true) {
      receives.clear();
      for (Operation* each = returned_.exchange(nullptr); each != nullptr; each = each->next)
        receives.push_back(each);
      post_by_flow(receives);
      if (!receives.empty()) continue;
      reposter_bell_.announce();
      std::atomic<std::uint32_t>* const word = reposter_bell_.word();
      if (returned_.load() == nullptr) os::sleep_on({&word, 1}, kForever);
      reposter_bell_.withdraw();
    }
  } catch (const std::exception&) {
    reposter_failure_ = std::current_exception();
    reposter_failed_.store(true, std::memory_order_release);
  }
}

}  // namespace socklab
