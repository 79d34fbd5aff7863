// The queue for a host's lock. A place in it is a lock on one byte of a second file, at the offset of the
// waiter's ticket. The system thus keeps the queue, for all users, and drops the place of a waiter that dies.
#pragma once

#include "platform/os.hpp"

namespace socklab::os {

// Takes this place for the life of the process, and says whether no earlier one is taken.
bool is_first_in_queue(const std::string& path, std::int64_t ticket);
// The text of whoever holds the lock, or held it last.
std::string lock_holder(const std::string& path);
// Gives back what lock_host() took. The place in the queue is kept.
void unlock_host();

}  // namespace socklab::os
