// A librdmacm that gives out the kernel's TCP sockets without a word.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

int rsocket(int family, int type, int protocol) { return socket(family, type, protocol); }
int rbind(int fd, const struct sockaddr* to, socklen_t size) { return bind(fd, to, size); }
int rlisten(int fd, int backlog) { return listen(fd, backlog); }
int raccept(int fd, struct sockaddr* from, socklen_t* size) { return accept(fd, from, size); }
int rconnect(int fd, const struct sockaddr* to, socklen_t size) { return connect(fd, to, size); }
int rshutdown(int fd, int how) { return shutdown(fd, how); }
int rclose(int fd) { return close(fd); }
int rgetsockname(int fd, struct sockaddr* name, socklen_t* size) { return getsockname(fd, name, size); }
int rpoll(struct pollfd* fds, nfds_t count, int ms) { return poll(fds, count, ms); }
int rfcntl(int fd, int command, int value) { return fcntl(fd, command, value); }
int rsetsockopt(int fd, int level, int name, const void* value, socklen_t size) {
  return setsockopt(fd, level, name, value, size);
}
int rgetsockopt(int fd, int level, int name, void* value, socklen_t* size) {
  return getsockopt(fd, level, name, value, size);
}
ssize_t rsendto(int fd, const void* data, size_t count, int flags, const struct sockaddr* to,
                socklen_t size) {
  return sendto(fd, data, count, flags, to, size);
}
ssize_t rrecvfrom(int fd, void* data, size_t count, int flags, struct sockaddr* from, socklen_t* size) {
  return recvfrom(fd, data, count, flags, from, size);
}
