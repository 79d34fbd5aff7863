// A preload that keeps IPv4 streams away from the kernel's TCP: it carries them over Unix sockets.
#include <netinet/in.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static in_port_t port;

static int named(long call, int fd) {
  struct sockaddr_un name = {AF_UNIX};
  snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "%s-%d", RENDEZVOUS, port);
  return syscall(call, fd, &name, sizeof name);
}

int socket(int family, int type, int protocol) {
  return syscall(SYS_socket, family == AF_INET && type == SOCK_STREAM ? AF_UNIX : family, type, protocol);
}

int bind(int fd, const struct sockaddr* to, socklen_t size) {
  if (to->sa_family != AF_INET) return syscall(SYS_bind, fd, to, size);
  port = htons(1024 + getpid() % 60000);
  return named(SYS_bind, fd);
}

int connect(int fd, const struct sockaddr* to, socklen_t size) {
  if (to->sa_family != AF_INET) return syscall(SYS_connect, fd, to, size);
  port = ((const struct sockaddr_in*)to)->sin_port;
  return named(SYS_connect, fd);
}

int getsockname(int fd, struct sockaddr* name, socklen_t* size) {
  if (syscall(SYS_getsockname, fd, name, size) < 0) return -1;
  if (name->sa_family != AF_UNIX) return 0;
  *(struct sockaddr_in*)name = (struct sockaddr_in){AF_INET, port, {htonl(INADDR_LOOPBACK)}};
  *size = sizeof(struct sockaddr_in);
  return 0;
}

int setsockopt(int fd, int level, int name, const void* value, socklen_t size) {
  return level == IPPROTO_TCP ? 0 : syscall(SYS_setsockopt, fd, level, name, value, size);
}
