// A preload that takes over socket(), and then leaves everything to the kernel.
#include <sys/syscall.h>
#include <unistd.h>

int socket(int family, int type, int protocol) { return syscall(SYS_socket, family, type, protocol); }
