// The host's lock and its queue, on Linux.
#include "platform/lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "platform/linux/scratch.hpp"

namespace socklab::os {
namespace {

Descriptor& held_lock() {
  static Descriptor file;
  return file;
}

std::string lock_file(const std::string& path) { return path.empty() ? "/tmp/socklab.lock" : path; }

Descriptor open_for_all_users(const std::string& name) {
  // Without O_CREAT first: protected_regular refuses that flag on another user's file in /tmp.
  constexpr int kFlags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  Descriptor file(open(name.c_str(), kFlags));
  if (file.get() < 0 && errno == ENOENT) {
    const mode_t mask = umask(0);
    file = Descriptor(open(name.c_str(), kFlags | O_CREAT | O_EXCL, 0666));
    umask(mask);
    if (file.get() < 0 && errno == EEXIST) file = Descriptor(open(name.c_str(), kFlags));
  }
  if (file.get() < 0) fail("opening the host lock " + name, errno);
  struct stat status{};
  checked(fstat(file.get(), &status), "fstat");
  throw_if(!S_ISREG(status.st_mode) || status.st_nlink != 1, "lock_not_plain", name);
  return file;
}

}  // namespace

// The queue cannot share the lock's file, because NFS turns flock into a lock on all of a file's bytes.
bool is_first_in_queue(const std::string& path, std::int64_t ticket) {
  static const Descriptor kQueue = open_for_all_users(lock_file(path) + ".queue");
  struct flock place{.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = ticket, .l_len = 1};
  checked(fcntl(kQueue.get(), F_SETLK, &place), "joining the queue for the host lock");
  struct flock earlier{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = ticket};
  checked(fcntl(kQueue.get(), F_GETLK, &earlier), "reading the queue for the host lock");
  return earlier.l_type == F_UNLCK;
}

std::string lock_holder(const std::string& path) {
  std::array<char, 4096> text{};
  const ssize_t count = read(open_for_all_users(lock_file(path)).get(), text.data(), text.size());
  return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
}

std::optional<std::string> lock_host(const std::string& path, const std::string& holder) {
  Descriptor file = open_for_all_users(lock_file(path));
  if (flock(file.get(), LOCK_EX | LOCK_NB) < 0) {
    if (errno != EWOULDBLOCK) fail("locking " + lock_file(path), errno);
    return lock_holder(path);
  }
  checked(ftruncate(file.get(), 0), "ftruncate");
  // The holder's name is a courtesy to waiters: a full disk must not cost the lock.
  [[maybe_unused]] const ssize_t written = write(file.get(), holder.data(), holder.size());
  held_lock() = std::move(file);
  remove_abandoned_scratch();
  return std::nullopt;
}

void unlock_host() { held_lock() = Descriptor(); }

}  // namespace socklab::os
