// The `standalone` launcher.
#include "agent/serve.hpp"

int main() { return socklab::serve("standalone"); }
