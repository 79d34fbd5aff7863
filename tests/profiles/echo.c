// An echo server that serves each connection on a thread of a new process, and spends its time in WORK.
#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define BUSY(name, steps)                                  \
  void name(void) {                                        \
    for (volatile long step = 0; step < (steps); ++step) { \
    }                                                      \
  }
BUSY(WORK, 1000000)
BUSY(first_request, 20000000)

void* serve(void* connection) {
  char bytes[65536];
  for (long count = 0, size; (size = read((long)connection, bytes, sizeof bytes)) > 0; ++count) {
    count == 0 ? first_request() : WORK();
    if (write((long)connection, bytes, size) != size) break;
  }
  return NULL;
}

int main(int count, char** words) {
  if (count < 3) {  // as a client, it only works
    for (int round = 0; round < 100; ++round) WORK();
    return 0;
  }
  struct sockaddr_in address = {AF_INET, htons(strtol(words[2], NULL, 10)), {inet_addr(words[1])}};
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (struct sockaddr*)&address, sizeof address) < 0 || listen(listener, 16) < 0) return 1;
  for (long connection; (connection = accept(listener, NULL, NULL)) >= 0; close(connection)) {
    if (fork() != 0) continue;
    pthread_t thread;
    pthread_create(&thread, NULL, serve, (void*)connection);
    return pthread_join(thread, NULL);
  }
}
