// The readers of replies, and their fuzzers. SOCKLAB_FUZZ_SECONDS makes those run for longer.
#include <cstdlib>

#include "check.hpp"
#include "mutate.hpp"
#include "protocols/reply_reader.hpp"

namespace socklab::tests {
namespace {

struct Example {
  std::string text;
  bool error = false;
  bool closes = false;
};

// The framed protocols of these tests are "length" and "delimiter".
std::unique_ptr<ReplyReader> reader_of(const std::string& protocol) {
  if (protocol == "delimiter") return make_reply_reader("framed", {.delimiter = "abaabc"});
  if (protocol != "length") return make_reply_reader(protocol);
  return make_reply_reader("framed", {.header = 7, .length = {2, 4, false}, .status = {1, 1}, .miss = 1});
}

std::vector<Example> examples(const std::string& protocol) {
  using namespace std::string_literals;
  if (protocol == "length") {
    return {{"a\0\0\0\0\0z"s},
            {"a\1\3\0\0\0zxyz"s},
            {"a\2\1\0\0\0zx"s, true},
            {"a\0\1\1\0\0z"s + std::string(257, '\0')}};
  }
  if (protocol == "delimiter")
    return {{"abaabc"}, {"aabaabc"}, {"abaabaabc"}, {"ababaabc"}, {"abaab\0c\xff abaaabaabc"s}};
  const std::string chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, Chunked\r\n";
  if (protocol == "http") {
    return {
        {"HTTP/1.1 200 OK\r\nContent-Length: 4\r\nX: a\r\n b\r\n\r\n\r\n\r\n"},
        {"\r\nHTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204\r\nContent-Length: 9\r\n\r\n"},
        {"HTTP/1.1 404 No\nContent-Length: 1, 1\nX-Content-Length: 7\n\na", true},
        {chunked + "Content-Length: 1\r\n\r\nA ;" + std::string(300, 'x') +
         "\r\n0123456789\r\n0\r\nA: b\r\n\r\n"},
        {"HTTP/1.1 304 Same\r\nCookie: " + std::string(500, 'c') + "\r\nTransfer-Encoding: chunked\r\n\r\n"},
        {"HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 0\r\n\r\n"},
        {"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n", false, true},
        {"HTTP/1.1 503 Busy\r\nConnection: a, close\r\nContent-Length: 0\r\n\r\n", true, true}};
  }
  return {{"+" + std::string(300, 'a') + "\r\n"},
          {"-ERR no\r\n", true},
          {"!5\r\nERR\r\n\r\n", true},
          {":+1\r\n"},
          {"$2\r\n\r\n\r\n"},
          {"$0\r\n\r\n"},
          {"$-1\r\n"},
          {"*-1\r\n"},
          {"*3\r\n*0\r\n%1\r\n_\r\n#f\r\n-ERR inside\r\n"},
          {"~3\r\n,inf\r\n(-1\r\n=5\r\ntxt:a\r\n"},
          {"|1\r\n-a\r\n*1\r\n:1\r\n+OK\r\n"},
          {"|1\r\n+a\r\n:1\r\n-ERR late\r\n", true},
          {">2\r\n+invalidate\r\n-a\r\n:5\r\n"},
          {"$?\r\n;2\r\nab\r\n;1\r\n.\r\n;0\r\n"},
          {"*2\r\n%?\r\n+a\r\n*?\r\n|1\r\n:1\r\n:2\r\n-e\r\n.\r\n.\r\n:1\r\n"}};
}

// Where each reply ends and what it is, and how the stream ends. Each piece has memory of its own.
template <class PieceSize>
std::string outcome(const std::string& protocol, std::string_view text, PieceSize piece_size,
                    std::string_view request = "GET ") {
  const auto reader = reader_of(protocol);
  const Statuses below_400 = ~(~Statuses() << 400);
  reader->await(request, below_400);
  std::string found;
  const auto note = [&](const std::optional<Reply>& reply, std::size_t end) {
    if (reply) found += std::to_string(end) + (reply->error ? "e" : "") + (reply->closes ? "c" : "") + " ";
  };
  try {
    for (std::size_t at = 0; at < text.size();) {
      const std::string_view next = text.substr(at, piece_size(at));
      const std::vector<char> piece(next.begin(), next.end());
      at += piece.size();
      for (std::string_view rest(piece.data(), piece.size()); !rest.empty();) {
        const std::optional<Reply> reply = reader->read(rest);
        note(reply, at - rest.size());
      }
    }
    const bool inside = reader->inside();
    const std::optional<Reply> last = reader->finish();
    note(last, text.size());
    if (inside && !last) found += "refused";
    CHECK(!reader->inside());
  } catch (const Error&) {
    found += "refused";
  }
  return found;
}

std::size_t whole(std::size_t /*at*/) { return std::string_view::npos; }

TEST(replies_end_at_the_same_bytes_wherever_the_stream_is_split) {
  for (const char* protocol : {"http", "redis", "length", "delimiter"}) {
    std::string text;
    std::string expected;
    for (const Example& each : examples(protocol)) {
      text += each.text;
      expected += std::to_string(text.size()) + (each.error ? "e" : "") + (each.closes ? "c" : "") + " ";
    }
    CHECK(outcome(protocol, text, [](std::size_t) { return 1; }) == expected);
    for (std::size_t cut = 1; cut <= text.size(); ++cut)
      CHECK(outcome(protocol, text, [&](std::size_t at) { return at == 0 ? cut : whole(at); }) == expected);
  }
}

TEST(an_http_body_may_be_absent_or_end_with_the_connection) {
  CHECK(outcome("http", "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", whole, "HEAD /") == "38 ");
  CHECK(outcome("http", "HTTP/1.1 200 OK\r\n\r\nabc", whole) == "22c ");
  CHECK(outcome("http", "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\na", whole) == "45c ");
}

TEST(what_is_no_reply_is_refused) {
  const std::string head = "HTTP/1.1 200 OK\r\n";
  for (const std::string& text :
       {std::string("HTTP/2 200\r\n\r\n"), std::string("HTTP/1.1 2000\r\n\r\n"),
        std::string("HTTP/1.1 101 a\r\n\r\n"), head + "no colon\r\n\r\n", head + "Content-Length: -1\r\n\r\n",
        head + "Content-Length: 0, 1\r\n\r\n", head + "Content-Length: 99999999999999999999\r\n\r\n",
        head + "Content-Length: 2\r\n\r\na", head + "Content-Length: " + std::string(300, '0') + "1\r\n\r\n",
        head + "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n"}) {
    CHECK(outcome("http", text, whole) == "refused");
  }
  for (const char* text : {"OK\r\n", "+OK\n", "\r\n", ":1a\r\n", "$1\r\nab\r\n", "$-2\r\n", "*1\r\n", ".\r\n",
                           "#x\r\n", "*99999999999999999999\r\n", "$?\r\n+a\r\n", "*?\r\n*1\r\n.\r\n"}) {
    CHECK(outcome("redis", text, whole) == "refused");
  }
}

void fuzz(const std::string& protocol) {
  const char* const seconds = std::getenv("SOCKLAB_FUZZ_SECONDS");  // NOLINT(concurrency-mt-unsafe)
  const Nanos end_ns = os::now_ns() + (seconds != nullptr ? std::stoll(seconds) * kSecond : 0);
  const std::vector<Example> corpus = examples(protocol);
  Random random(1);
  std::size_t refused = 0;
  std::size_t round = 0;
  for (; round < 5000 || os::now_ns() < end_ns; ++round) {
    std::string text;
    for (int i = 0; i < 3; ++i) text += corpus[random.below(corpus.size())].text;
    const auto clean = std::as_bytes(std::span(text));
    const Bytes damaged = mutated({clean.begin(), clean.end()}, random);
    const std::string_view view(reinterpret_cast<const char*>(damaged.data()), damaged.size());
    const std::string found = outcome(protocol, view, whole);
    const std::size_t most = 1 + random.below(40);
    CHECK(outcome(protocol, view, [&](std::size_t) { return 1 + random.below(most); }) == found);
    refused += found.ends_with("refused") ? 1 : 0;
  }
  CHECK(refused > round / 10 && refused < round - (round / 50));
}

TEST(fuzz_the_http_reader) { fuzz("http"); }
TEST(fuzz_the_redis_reader) { fuzz("redis"); }
TEST(fuzz_the_reader_of_lengths) { fuzz("length"); }
TEST(fuzz_the_reader_of_delimiters) { fuzz("delimiter"); }

TEST(any_delimiter_is_found_where_a_plain_search_finds_it) {
  Random random(2);
  const auto letters = [&](std::size_t count) {
    std::string text(count, 'a');
    for (char& letter : text) letter = static_cast<char>('a' + random.below(2));
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::string delimiter = letters(1 + random.below(7));
    const std::string text = letters(100);
    const auto reader = make_reply_reader("framed", {.delimiter = delimiter});
    std::size_t begin = 0;
    for (std::size_t at = 0; at < text.size();) {
      std::string_view piece = std::string_view(text).substr(at, 1 + random.below(9));
      at += piece.size();
      const bool ended = reader->read(piece).has_value();
      at -= piece.size();
      if (ended) CHECK(text.find(delimiter, std::exchange(begin, at)) == at - delimiter.size());
    }
    CHECK(text.find(delimiter, begin) == std::string::npos);
  }
}

TEST(any_frame_takes_any_bytes_or_refuses_them) {
  Random random(3);
  const auto field = [&] {
    return HeaderField{static_cast<std::uint32_t>(random.below(6)),
                       static_cast<std::uint32_t>(random.below(9)), random.below(2) == 0};
  };
  std::size_t replies = 0;
  for (int round = 0; round < 3000; ++round) {
    const Framing framing{.header = random.below(20), .length = field(), .status = field()};
    const auto reader = make_reply_reader("framed", framing);
    std::vector<char> bytes(200);
    for (char& byte : bytes) byte = static_cast<char>(random.below(12) == 0 ? random.below(256) : 0);
    try {
      for (std::string_view rest(bytes.data(), bytes.size()); !rest.empty();) {
        const std::size_t before = rest.size();
        if (!reader->read(rest)) continue;
        CHECK(before - rest.size() >= std::max<std::uint64_t>(framing.header, 1));
        ++replies;
      }
    } catch (const Error& error) {
      CHECK(std::string_view(error.what()).starts_with("frame_too_"));
    }
  }
  CHECK(replies > 3000);
}

}  // namespace
}  // namespace socklab::tests
