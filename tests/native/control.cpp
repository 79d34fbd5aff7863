// What reads the control channel: frames, and the spec in them. Both are also fuzzed.
#include <nlohmann/json.hpp>

#include "agent/frames.hpp"
#include "agent/settings.hpp"
#include "check.hpp"
#include "mutate.hpp"

namespace socklab::tests {
namespace {

Json plain(const auto& value) { return value; }
Json plain(const std::vector<RequestPattern>& /*none*/) { return Json::array(); }
Json plain(const Framing& /*none*/) { return Json::object(); }
template <class Value>
Json plain(const std::optional<Value>& value) {
  return value.value_or(Value());
}

Json prepare() {
  Json settings;
#define SOCKLAB_DEFAULT(Type, key, fallback) settings[#key] = plain(Settings().key);
  SOCKLAB_SETTINGS(SOCKLAB_DEFAULT)
#undef SOCKLAB_DEFAULT
  Json frame = Json::parse(R"({"type": "prepare", "cpus": [0, 1], "seed": 7, "heartbeat_ns": 1000000,
    "link": {"token": 9, "index": 0, "senders": 1, "receivers": 1, "address": "127.0.0.1",
             "peer": {"address": "127.0.0.1", "port": 9, "rendezvous": "", "pid": 1, "handles": [3]}}})");
  frame["link"]["settings"] = settings;
  return frame;
}

Bytes framed(const std::string& head, std::uint32_t head_bytes, std::uint32_t blob_bytes = 0) {
  const std::array lengths{head_bytes, blob_bytes};
  Bytes bytes;
  std::ranges::copy(std::as_bytes(std::span(lengths)), std::back_inserter(bytes));
  std::ranges::copy(std::as_bytes(std::span(head)), std::back_inserter(bytes));
  return bytes;
}

Bytes framed(const std::string& head) { return framed(head, head.size()); }

// Every frame in these bytes, which come `most` at a time.
std::vector<Json> read_all(std::span<const std::byte> bytes, std::size_t most = 1 << 20) {
  const Source source = [&](std::span<std::byte> into) {
    const std::size_t count = std::min({bytes.size(), into.size(), most});
    std::ranges::copy(bytes.first(count), into.begin());
    bytes = bytes.subspan(count);
    return count;
  };
  std::vector<Json> frames;
  while (auto frame = read_frame(source)) frames.push_back(std::move(*frame));
  return frames;
}

// What the loops rely on.
void check_usable(const Spec& spec) {
  const Settings& s = spec.hop.settings;
  CHECK(s.size >= 16 && s.size <= 16 << 20 && s.response_size >= 16 && s.response_size <= 16 << 20);
  CHECK(s.flows >= 1 && s.threads >= 1 && s.threads <= 256 && s.depth >= 1 && s.batch >= 1);
  CHECK(s.duration_ns >= 0 && s.warmup_ns >= 0 && s.duration_ns + s.warmup_ns < kForever);
  CHECK(s.rate == 0 || std::isfinite(1e9 * s.threads / s.rate));
  CHECK(spec.hop.senders >= 1 && spec.hop.receivers >= 1 && spec.hop.receivers <= 64);
  CHECK(std::ranges::all_of(spec.cpus, [](int cpu) { return cpu >= 0; }));
}

bool refused(const char* key, const Json& value) {
  Json frame = prepare();
  frame["link"]["settings"][key] = value;
  return throws([&] { parse_spec(frame); });
}

TEST(frames_are_read_whole_from_single_bytes) {
  Bytes bytes = framed(prepare().dump());
  std::ranges::copy(framed(R"({"type": "start"})"), std::back_inserter(bytes));
  CHECK(read_all(bytes, 1) == std::vector<Json>{prepare(), {{"type", "start"}}});
  CHECK(read_all({}).empty());
}

TEST(a_frame_that_is_cut_oversize_or_shapeless_is_refused) {
  const Bytes whole = framed(R"({"type": "start"})");
  for (std::size_t size = 1; size < whole.size(); ++size) {
    CHECK(throws([&] { read_all(std::span(whole).first(size)); }));
  }
  for (const Bytes& bytes : {framed("", 0xffffffff), framed("{}", 2, 1), framed(""), framed("[]"),
                             framed("{}"), framed(R"({"type": 1})"), framed(std::string(1'000'000, '['))}) {
    CHECK(throws([&] { read_all(bytes); }));
  }
}

TEST(a_setting_outside_its_range_is_refused) {
  CHECK(!refused("size", 16) && refused("size", 15) && refused("size", 40ULL << 30));
  CHECK(refused("size", (1ULL << 32) + 64) && refused("size", 64.5) && refused("size", "64"));
  CHECK(refused("threads", 0) && refused("flows", -1) && refused("duration_ns", ~0ULL));
  CHECK(!refused("rate", 0.001) && refused("rate", -1));
  CHECK(refused("rate", 1e-320));  // found by fuzzing: the gap between messages was infinite
}

TEST(fuzzing_frames_gives_a_usable_spec_or_an_error) {
  Random random(1);
  const Bytes whole = framed(prepare().dump());
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    Bytes bytes = mutated(whole, random);
    if (round % 4 != 0 && bytes.size() > 8) {  // with the right length, the damage gets as far as the parser
      bytes = framed(std::string(reinterpret_cast<const char*>(&bytes[8]), bytes.size() - 8));
    }
    const bool error = throws([&] {
      for (const Json& frame : read_all(bytes)) check_usable(parse_spec(frame));
    });
    accepted += error ? 0 : 1;
  }
  CHECK(accepted > 50 && accepted < 2900);
}

TEST(every_odd_value_in_every_place_gives_a_usable_spec_or_an_error) {
  const Json odd = Json::parse(R"([null, true, -1, 0, 1e-320, 1e308, 65536, 4294967296, 9223372036854775807,
    -9223372036854775808, 18446744073709551615, "", "flood", "paced", "udp", [], [[]], {}])");
  const Json whole = prepare();
  const Json leaves = whole.flatten();
  std::vector<std::string> places{"/link", "/link/settings", "/link/peer", "/cpus", "/backend"};
  for (const auto& leaf : leaves.items()) places.push_back(leaf.key());
  int accepted = 0;
  for (const std::string& place : places) {
    for (const Json& value : odd) {
      Json frame = whole;
      frame[Json::json_pointer(place)] = value;
      accepted += throws([&] { check_usable(parse_spec(frame)); }) ? 0 : 1;
    }
  }
  CHECK(accepted > 100 && accepted < 900);
}

}  // namespace
}  // namespace socklab::tests
