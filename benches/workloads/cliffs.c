/* Work that an emulator easily makes slow: `cliffs MODE COUNT [MEBIBYTES]`. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WAITS = 50000 };

/* Adds one to words all over a large mapping, whose size is a power of two. */
static long scatter(long updates, size_t mebibytes) {
    size_t bytes = mebibytes << 20;
    long *words = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (words == MAP_FAILED) exit(1);
    size_t mask = bytes / sizeof *words - 1;
    uint64_t state = 1;
    long sum = 0;
    for (long i = 0; i < updates; i++) {
        state = state * 6364136223846793005u + 1;
        sum += words[state >> 20 & mask]++;
    }
    return sum;
}

static long scatter_in_two_processes(long updates, size_t mebibytes) {
    pid_t child = fork();
    long sum = scatter(updates, mebibytes);
    if (child == 0) _exit(0);
    wait(NULL);
    return sum;
}

/* Waits again and again on many descriptors, of which one is ready. */
static long wait_on_many(long descriptors) {
    int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    int last = -1;
    for (long i = 0; i < descriptors; i++) {
        last = eventfd(0, 0);
        if (epoll_ctl(poller, EPOLL_CTL_ADD, last, &event)) exit(1);
    }
    eventfd_write(last, 1);
    long ready = 0;
    for (int i = 0; i < WAITS; i++) ready += epoll_wait(poller, &event, 1, -1);
    return ready;
}

static long stat_a_deep_path(long times) {
    struct stat status;
    for (long i = 0; i < times; i++)
        if (stat("/usr/include/x86_64-linux-gnu/bits/types/FILE.h", &status)) exit(1);
    return times;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *mode = argv[1];
    long count = atol(argv[2]);
    size_t mebibytes = argc > 3 ? atol(argv[3]) : 1;
    long result;
    if (!strcmp(mode, "random")) result = scatter(count, mebibytes);
    else if (!strcmp(mode, "twoprocs")) result = scatter_in_two_processes(count, mebibytes);
    else if (!strcmp(mode, "epoll")) result = wait_on_many(count);
    else if (!strcmp(mode, "stat")) result = stat_a_deep_path(count);
    else return 2;
    printf("%ld\n", result);
}
