#include "protocols/http.hpp"
#include "protocols/redis.hpp"

namespace socklab {

std::unique_ptr<ReplyReader> make_reply_reader(const std::string& protocol) {
  if (protocol == "http") return std::make_unique<HttpReader>();
  throw_if(protocol != "redis", "unknown_setting", protocol);
  return std::make_unique<RedisReader>();
}

}  // namespace socklab
