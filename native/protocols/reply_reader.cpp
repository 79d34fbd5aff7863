#include "protocols/framed.hpp"
#include "protocols/http.hpp"
#include "protocols/redis.hpp"

namespace socklab {

std::unique_ptr<ReplyReader> make_reply_reader(const std::string& protocol, const Framing& framing) {
  if (protocol == "framed" && framing.delimiter.empty()) return std::make_unique<LengthReader>(framing);
  if (protocol == "framed") return std::make_unique<DelimiterReader>(framing.delimiter);
  if (protocol == "http") return std::make_unique<HttpReader>();
  throw_if(protocol != "redis", "unknown_setting", protocol);
  return std::make_unique<RedisReader>();
}

}  // namespace socklab
