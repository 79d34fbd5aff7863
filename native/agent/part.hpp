// One of the trials that an agent process holds side by side, and its share of what is process-wide.
//
// Frames name theirs in "part". Part 0 is the process itself, or its only trial, and is never named.
#pragma once

#include <mutex>
#include <nlohmann/json.hpp>

#include "agent/frames.hpp"
#include "platform/errors.hpp"

namespace socklab {

class Part {
 public:
  Part() = default;
  explicit Part(const Json& frame) : id_(frame.value("part", std::uint32_t{0})) {}

  [[nodiscard]] std::uint32_t id() const { return id_; }

  void write(Json head, std::span<const std::span<const std::byte>> pieces = {}) const {
    if (id_ != 0) head["part"] = id_;
    write_frame(head, pieces);
  }
  void write_error(const std::exception& error) const {
    write({{"type", "error"}, {"error", error.what()}, {"errno", errno_of(error)}});
  }

  // Replaces this part's lease. The process ends once the leases of all its parts have run out.
  void lease(Nanos delay_ns) const {
    const std::scoped_lock lock(all().mutex);
    const Nanos now_ns = os::now_ns();
    all().claims[id_].until_ns = now_ns + std::clamp<Nanos>(delay_ns, 0, kForever);
    Nanos last_ns = now_ns;
    for (const auto& [id, claim] : all().claims) last_ns = std::max(last_ns, claim.until_ns);
    os::exit_after(last_ns - now_ns);
  }

  // Makes room for this many descriptors beside those of the other parts, or throws.
  void reserve_descriptors(std::size_t count) const {
    const std::scoped_lock lock(all().mutex);
    all().claims[id_].descriptors = count;
    std::size_t total = 64;
    for (const auto& [id, claim] : all().claims) total += claim.descriptors;
    os::reserve_descriptors(total);
  }

  void forget() const {
    const std::scoped_lock lock(all().mutex);
    all().claims.erase(id_);
  }

 private:
  struct Claim {
    Nanos until_ns = 0;
    std::size_t descriptors = 0;
  };
  struct Claims {
    std::mutex mutex;
    std::map<std::uint32_t, Claim> claims;
  };
  static Claims& all() {
    static Claims claims;
    return claims;
  }

  std::uint32_t id_ = 0;
};

}  // namespace socklab
