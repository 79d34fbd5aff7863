// Which sequence numbers of one flow have been seen, in fixed memory.
//
// Each word holds 32 sequence numbers under a tag that says which lap of the window they belong to, so
// threads that share a socket can share a window with one compare-and-swap and no lock.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <vector>

namespace socklab {

class SequenceWindow {
 public:
  struct Marked {
    std::uint32_t fresh = 0;
    std::uint32_t duplicates = 0;
    std::uint32_t expired = 0;  // older than the window: fresh or duplicate, nobody can say
  };

  // Remembers at least `span` numbers back from the highest.
  SequenceWindow(std::size_t span, bool shared)
      : words_(std::bit_ceil(((span + kBits - 1) / kBits) + 1)),
        lap_shift_(std::countr_zero(words_.size())),
        shared_(shared) {}

  // Marks `count` consecutive numbers.
  Marked mark(std::uint64_t first, std::uint32_t count = 1) {
    Marked marked;
    while (count > 0) {
      const auto offset = static_cast<std::uint32_t>(first % kBits);
      const std::uint32_t taken = std::min(count, kBits - offset);
      mark_block(first / kBits, ((std::uint64_t{1} << taken) - 1) << offset, taken, marked);
      first += taken;
      count -= taken;
    }
    return marked;
  }

 private:
  static constexpr std::uint32_t kBits = 32;

  void mark_block(std::uint64_t block, std::uint64_t bits, std::uint32_t count, Marked& marked) {
    std::atomic<std::uint64_t>& word = words_[block & (words_.size() - 1)];
    const std::uint64_t tag = (block >> lap_shift_) << kBits;
    std::uint64_t old = word.load(std::memory_order_relaxed);
    while (true) {
      if ((old >> kBits) > (tag >> kBits)) {
        marked.expired += count;
        return;
      }
      const std::uint64_t seen = std::max(old, tag);  // an earlier lap's word counts as empty
      if (!shared_) {
        word.store(seen | bits, std::memory_order_relaxed);
      } else if (!word.compare_exchange_weak(old, seen | bits, std::memory_order_relaxed)) {
        continue;
      }
      const std::uint32_t again = (seen & bits) == 0 ? 0 : std::popcount(seen & bits);
      marked.duplicates += again;
      marked.fresh += count - again;
      return;
    }
  }

  std::vector<std::atomic<std::uint64_t>> words_;
  int lap_shift_;
  bool shared_;
};

}  // namespace socklab
