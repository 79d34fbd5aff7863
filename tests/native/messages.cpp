// What reads the data path: the framer, and a flood's counter. Both are also fuzzed.
#include "check.hpp"
#include "mutate.hpp"
#include "tasks.hpp"
#include "workloads/flood_receiver.hpp"

namespace socklab::tests {
namespace {

constexpr std::uint32_t kToken = 0x50c41ab;

Bytes messages(const Format& format, std::uint64_t first, std::size_t count, Nanos sent_ns = 0) {
  Bytes bytes(count * format.size());
  for (std::size_t i = 0; i < count; ++i) {
    const TimedHeader header{{kToken, 0, 0, Header::kMeasured, kFirstSequence + first + i}, sent_ns};
    if (sent_ns != 0) format.write(&bytes[i * format.size()], header);
    if (sent_ns == 0) format.write<Header>(&bytes[i * format.size()], header);
  }
  return bytes;
}

// The sequence numbers that a framer finds, when the bytes come in pieces of up to `most`.
std::vector<std::uint64_t> framed(const Format& format, std::span<const std::byte> bytes, std::size_t most,
                                  Random& random) {
  std::vector<std::uint64_t> found;
  Framer framer;
  const bool ragged = bytes.size() % format.size() != 0;
  while (!bytes.empty()) {
    const auto next = bytes.first(std::min(bytes.size(), 1 + random.below(most)));
    const Bytes piece(next.begin(), next.end());
    framer.feed(format, piece, [&](const Header& header) { found.push_back(header.sequence); });
    bytes = bytes.subspan(piece.size());
  }
  CHECK(framer.inside_message() == ragged);
  return found;
}

struct Sink : TestTask {
  explicit Sink(bool verify) {
    spec.hop.token = kToken;
    spec.shared_clock = true;
    settings = {.workload = "flood", .size = 32, .flows = 64, .verify = verify};
  }
};

TEST(messages_come_out_the_same_however_the_stream_was_cut) {
  Random random(1);
  for (const std::uint32_t size : {16, 17, 64, 1021}) {
    const Format format(size, true);
    for (const std::size_t most : {1, 15, 100, 5000}) {
      const auto found = framed(format, messages(format, 0, 60), most, random);
      CHECK(found.size() == 60);
      for (std::size_t i = 0; i < found.size(); ++i) CHECK(found[i] == kFirstSequence + i);
    }
  }
}

TEST(verify_finds_a_wrong_bit_at_every_place_in_a_payload) {
  Random random(1);
  const Format format(80, true);
  for (std::size_t place = sizeof(Header); place < format.size(); ++place) {
    Bytes bytes = messages(format, 0, 2);
    bytes[format.size() + place] ^= std::byte{4};
    CHECK(throws([&] { framed(format, bytes, 1 + (place * 3), random); }));
    CHECK(throws([&] { read_datagram(format, kToken, std::span(bytes).last(format.size())); }));
  }
}

TEST(every_sequence_number_inside_a_joined_buffer_is_read) {
  Sink sink(true);
  const Format format(32, true);
  Bytes joined;
  for (const std::uint64_t number : {0, 1, 2, 4, 5, 5, 3, 7}) {
    std::ranges::copy(messages(format, number, 1, 1000), std::back_inserter(joined));
  }
  joined.resize(joined.size() + 5);
  FloodCounter(sink.task).take(joined, 32, 3000);
  const Delivery& peer = sink.counters.peers[0];
  CHECK(peer.received == 7 && peer.duplicates == 1 && peer.reordered == 1 && sink.counters.strays == 1);
  CHECK(peer.bytes == 224 && peer.delay.min_ns == 2000 && peer.delay.max_ns == 2000);
}

TEST(fuzzing_the_framer_yields_a_message_for_every_whole_size) {
  Random random(2);
  for (int round = 0; round < 5000; ++round) {
    const Format format(16 + random.below(40), round % 2 == 0);
    const Bytes bytes = mutated(messages(format, 0, 5), random);
    const bool refused =
        throws([&] { CHECK(framed(format, bytes, 70, random).size() == bytes.size() / format.size()); });
    CHECK(!refused || format.verifies());
  }
}

TEST(fuzzing_the_flood_counter_accounts_for_every_datagram) {
  for (const bool verify : {false, true}) {
    Random random(3);
    Sink sink(verify);
    const Format format(32, verify);
    FloodCounter counter(sink.task);
    const auto accounted = [&] {
      const Delivery& peer = sink.counters.peers[0];
      return peer.received + peer.duplicates + peer.late + sink.counters.strays;
    };
    for (Nanos round = 1; round <= 30'000; ++round) {
      const Bytes bytes = mutated(messages(format, 4 * round, 1 + random.below(4), round), random);
      const std::size_t segment = std::array<std::size_t, 4>{0, 32, 32, random.below(70)}[random.below(4)];
      const std::uint64_t before = accounted() - sink.counters.strays;
      std::uint32_t measured = 0;
      const bool refused = throws([&] { measured = counter.take(bytes, segment, round + 50); });
      CHECK(refused ? verify : accounted() - sink.counters.strays == before + measured);
      CHECK(measured <= bytes.size() / 32);
    }
    CHECK(sink.counters.peers[0].received > 100 && sink.counters.strays > 100);
  }
}

// Found by fuzzing: such times overflowed the delay, and the sum of its changes.
TEST(a_send_time_that_no_clock_gives_overflows_nothing) {
  Sink sink(false);
  const Format format(32, false);
  {
    FloodCounter counter(sink.task);
    counter.take(messages(format, 0, 1, std::numeric_limits<Nanos>::min()), 0, 1000);
    for (Nanos i = 1; i <= 100; ++i) counter.take(messages(format, i, 1, 1 + ((i % 2) << 59)), 0, 1000);
  }
  CHECK(sink.counters.strays == 1 && sink.counters.peers[0].jitter.ipdv_sum_ns > 0x1p65);
}

}  // namespace
}  // namespace socklab::tests
