// The folder that a server or a proxy gets for one trial: /tmp/socklab-scratch.ID/files.
//
// Its parent is locked while it is in use, so one that is not locked was left by processes that were killed.
// The lock is not on the folder itself, because some servers lock their own.
#pragma once

#include "platform/linux/system.hpp"

namespace socklab::os {

// Makes `parent` and the folder in it. They are in use for as long as any process has the descriptor.
Descriptor make_scratch(const std::string& parent);
// Removes this user's folders that are not in use.
void remove_abandoned_scratch();

}  // namespace socklab::os
