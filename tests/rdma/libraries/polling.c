// A preload whose blocking calls poll in user space, where no signal ends them. Only a receive has a timeout.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

// With a limit of 0 it never gives up.
static int await(int fd, long limit_ms) {
  struct pollfd entry = {fd, POLLIN};
  if (fcntl(fd, F_GETFL) & O_NONBLOCK) return 1;
  for (long ms = 0; limit_ms == 0 || ms < limit_ms; ms += 10) {
    if (poll(&entry, 1, 10) > 0) return 1;
  }
  errno = EAGAIN;
  return 0;
}

ssize_t recvfrom(int fd, void* data, size_t count, int flags, struct sockaddr* from, socklen_t* size) {
  struct timeval limit = {0};
  socklen_t length = sizeof limit;
  getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, &length);
  if (!(flags & MSG_DONTWAIT) && !await(fd, limit.tv_sec * 1000 + limit.tv_usec / 1000)) return -1;
  return syscall(SYS_recvfrom, fd, data, count, flags, from, size);
}

int accept(int fd, struct sockaddr* from, socklen_t* size) {
  await(fd, 0);
  return syscall(SYS_accept4, fd, from, size, 0);
}
