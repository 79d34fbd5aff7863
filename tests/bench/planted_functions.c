// An echo server with a planted function, and a process that takes a CPU now and then.
//
//   PROGRAM serve ADDRESS PORT KIND AMOUNT   KIND is none, own or kernel
//   PROGRAM time KIND AMOUNT                 prints the nanoseconds of one call
//   PROGRAM intrude CPU                      takes that CPU for 20 ms every 700 ms, until its input ends
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static char buffer[65536], random_bytes[65536];
static volatile unsigned long sum;

static long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000L + now.tv_nsec;
}

__attribute__((noinline)) void checksum(int steps) {
  unsigned long value = sum;
  for (int step = 0; step < steps; step++) value = value * value + 12345;
  sum = value;
}

__attribute__((noinline)) void draw_token(int bytes) { sum += getrandom(random_bytes, bytes, 0); }

__attribute__((noinline)) void handle(char kind, int amount) {
  if (kind == 'o') checksum(amount);
  if (kind == 'k') draw_token(amount);
  sum++;
}

static int serve(const char* host, int port, char kind, int amount) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
  int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  inet_pton(AF_INET, host, &address.sin_addr);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(listener, (struct sockaddr*)&address, sizeof address) || listen(listener, 8)) return 1;
  for (int peer; (peer = accept(listener, NULL, NULL)) >= 0; close(peer)) {
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    for (ssize_t size; (size = read(peer, buffer, sizeof buffer)) > 0;) {
      handle(kind, amount);
      if (send(peer, buffer, size, MSG_NOSIGNAL) != size) break;
    }
  }
  return 1;
}

static int time_calls(char kind, int amount) {
  const int calls = 200000;
  const long begin_ns = now_ns();
  for (int call = 0; call < calls; call++) handle(kind, amount);
  printf("%f\n", (double)(now_ns() - begin_ns) / calls);
  return 0;
}

static int intrude(int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  const struct sched_param priority = {.sched_priority = 1};
  if (sched_setaffinity(0, sizeof cpus, &cpus) || sched_setscheduler(0, SCHED_FIFO, &priority)) return 1;
  struct pollfd input = {.fd = 0, .events = POLLIN};
  while (!poll(&input, 1, 680))
    for (const long end_ns = now_ns() + 20000000; now_ns() < end_ns;) continue;
  return 0;
}

static int number(const char* word) { return (int)strtol(word, NULL, 10); }

int main(int count, char** words) {
  if (count == 6 && !strcmp(words[1], "serve"))
    return serve(words[2], number(words[3]), *words[4], number(words[5]));
  if (count == 4 && !strcmp(words[1], "time")) return time_calls(*words[2], number(words[3]));
  if (count == 3 && !strcmp(words[1], "intrude")) return intrude(number(words[2]));
  return 2;
}
