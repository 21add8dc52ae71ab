/* These guests print what each call returns. The test compares that with a run on real Linux, so they
   must print nothing that varies between runs, such as pids, addresses or exact times. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SHOW(expression) do { \
    errno = 0; \
    long value_ = (long)(expression); \
    printf("%d: %s = %ld %s\n", __LINE__, #expression, value_, value_ == -1 ? strerrorname_np(errno) : ""); \
    fflush(stdout); \
} while (0)
#define TEXT(text) (printf("%d: %s\n", __LINE__, text), fflush(stdout))
#define BAD ((void *)16)

static inline long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* A child's wait status, without the core-dump bit. */
static inline int reap(pid_t child) {
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    return status & ~0x80;
}

#define SPAWN(...) ({ pid_t child_ = fork(); if (!child_) { __VA_ARGS__; _exit(0); } child_; })
#define IN_CHILD(...) reap(SPAWN(__VA_ARGS__))

static inline int events_of(int fd) {
    struct pollfd entry = { fd, POLLIN | POLLOUT | POLLRDHUP };
    poll(&entry, 1, 0);
    return entry.revents;
}
