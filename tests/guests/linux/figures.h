/* Reads the sizes that /proc gives of this process. */
#include "check.h"
#include <sys/prctl.h>

#define PAGE 4096
#define MIB (1L << 20)
#define RW (PROT_READ | PROT_WRITE)

static inline char *private_memory(size_t size, int flags) { return mmap(NULL, size, RW, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0); }
static inline char *shared_memory(size_t size, int flags) { return mmap(NULL, size, RW, MAP_SHARED | MAP_ANONYMOUS | flags, -1, 0); }

/* The number that follows `name` in a file, looking from `after` onwards. */
static inline long figure_after(const char *path, const char *after, const char *name) {
    static char text[1 << 17];
    int fd = open(path, O_RDONLY);
    long length = 0, count;
    while ((count = read(fd, text + length, sizeof text - 1 - length)) > 0) length += count;
    text[length] = 0;
    close(fd);
    return atol(strstr(strstr(text, after), name) + strlen(name));
}

static inline long status_kib(const char *name) { return figure_after("/proc/self/status", "", name); }

/* A figure in smaps, for the mapping that starts at an address. */
static inline long mapping_kib(void *start, const char *name) {
    char heading[32];
    sprintf(heading, "\n%08lx-", (long)start);
    return figure_after("/proc/self/smaps", heading, name);
}

/* To the nearest 2 MiB, since Linux's counts lag a little, and the program touches a few pages of its own. */
static inline long rounded_mib(long kib) { return (kib + (kib < 0 ? -1024 : 1024)) / 2048 * 2; }

/* Shows how many MiB a figure of the status file gains from some statements. */
#define GAIN(name, ...) do { \
    long before_ = status_kib(name); \
    __VA_ARGS__; \
    printf("%d: %s %+ld MiB\n", __LINE__, name, rounded_mib(status_kib(name) - before_)); \
    fflush(stdout); \
} while (0)
