// The writer of drawn requests.
#include "protocols/request_mix.hpp"

#include <cmath>

#include "check.hpp"

namespace socklab::tests {
namespace {

// The memory is exactly as large as promised, so that AddressSanitizer sees a write past its end.
std::string next_request(RequestMix& mix, bool measured = true) {
  const Ticket ticket = mix.draw(measured);
  std::vector<char> out(mix.longest(ticket));
  return {out.data(), mix.write(ticket, out.data())};
}

TEST(a_length_counts_the_digits_and_the_values_that_follow_it) {
  const std::vector<RequestPattern> patterns{
      {1,
       {{"", Field::kLength, 92, 1, 3}, {" k", Field::kZipf, 1ULL << 40}, {":", Field::kBytes, 90}, {""}}}};
  RequestMix mix(patterns, 1, {});
  for (int i = 0; i < 2000; ++i) {
    const std::string request = next_request(mix);
    CHECK(std::stoul(request) == request.size() - request.find('k'));
  }
}

TEST(a_sequence_has_the_right_digits_around_each_power_of_ten) {
  const std::vector<RequestPattern> patterns{{1, {{"", Field::kSequence}}}};
  for (std::uint64_t power = 1; power <= 1'000'000'000'000'000'000ULL; power *= 10) {
    RequestMix mix(patterns, 1, {.first = power - 1});
    CHECK(next_request(mix) == std::to_string(power - 1));
    CHECK(next_request(mix) == std::to_string(power));
  }
}

TEST(a_sequence_has_the_right_digits_in_every_place) {
  const std::vector<RequestPattern> patterns{{1, {{"a text of more than a block ", Field::kSequence}}}};
  RequestMix mix(patterns, 1, {.step = 10'001});
  for (std::uint64_t number = 0; number < 101'000'000; number += 10'001)
    CHECK(next_request(mix) == "a text of more than a block " + std::to_string(number));
}

TEST(the_length_of_the_warm_up_does_not_change_the_measured_requests) {
  const std::vector<RequestPattern> patterns{{1, {{"a", Field::kUniform, 1'000'000}}},
                                             {2, {{"b", Field::kBytes, 30}}}};
  RequestMix cold(patterns, 7, {});
  RequestMix warm(patterns, 7, {});
  for (int i = 0; i < 100; ++i) {
    const std::string unmeasured = next_request(warm, false);
    const std::string measured = next_request(warm);
    CHECK(measured == next_request(cold) && measured != unmeasured);
  }
}

TEST(each_zipf_key_has_its_share) {
  constexpr int kDraws = 30'000;
  for (const std::uint64_t keys : {1, 2, 7, 8, 9}) {
    const std::vector<RequestPattern> patterns{{1, {{"", Field::kZipf, keys}}}};
    RequestMix mix(patterns, keys, {});
    std::vector<double> counts(keys);
    for (int i = 0; i < kDraws; ++i) ++counts.at(std::stoul(next_request(mix)));
    double harmonic = 0;
    for (std::uint64_t rank = 1; rank <= keys; ++rank) harmonic += 1 / static_cast<double>(rank);
    for (std::uint64_t key = 0; key < keys; ++key) {
      const double expected = kDraws / harmonic / static_cast<double>(key + 1);
      CHECK(std::abs(counts[key] - expected) < 4 * std::sqrt(expected));
    }
  }
}

}  // namespace
}  // namespace socklab::tests
