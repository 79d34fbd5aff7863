#include "transports/linux/openssl.hpp"

#include "platform/linux/system.hpp"

namespace socklab::openssl {

void load() {
  const os::Loader& loader = os::loader_for("TLS");
  void* library = loader.load("libssl.so.3");
  if (library == nullptr) {
    const std::string reason = loader.error();
    library = loader.load("libssl.so.1.1");
    throw_if(library == nullptr, "tls_no_library", reason);
  }
  const auto find = [&](const char* name) {
    void* symbol = loader.symbol(library, name);
    if (symbol == nullptr) throw_error("tls_no_library", loader.error());
    return symbol;
  };
#define SOCKLAB_FIND(Result, name, ...) name = reinterpret_cast<decltype(name)>(find(#name));
  SOCKLAB_OPENSSL(SOCKLAB_FIND)
#undef SOCKLAB_FIND
}

std::string take_error() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

}  // namespace socklab::openssl
