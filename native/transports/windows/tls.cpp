#include "transports/tls.hpp"

namespace socklab {

std::unique_ptr<Tls> make_tls(const Hop& /*hop*/) { throw_error("tls_on_windows"); }

}  // namespace socklab
