/* Each job uses at most 80 MiB at once, in a way that moves or copies pages between the arena and the window. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, MIB = 1 << 20, USED = 80 * MIB, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

static char *map(size_t size) { return mmap(NULL, size, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0); }

static long add_up(volatile char *start, size_t size) {
    long sum = 0;
    for (size_t at = 0; at < size; at += PAGE) sum += start[at];
    return sum;
}

static char *fill(char *start, size_t size) {
    for (size_t at = 0; at < size; at += PAGE) start[at] = 1;
    return start;
}

static long map_a_file_again_and_again(void) {
    int file = open("data", O_RDWR | O_CREAT, 0600);
    long sum = write(file, fill(map(8 * MIB), 8 * MIB), 8 * MIB);
    mmap(NULL, 8 * MIB, PROT_READ, MAP_PRIVATE, file, 0);
    for (int i = 0; i < 40; i++) {
        char *again = mmap(NULL, 8 * MIB, PROT_READ, MAP_PRIVATE, file, 0);
        sum += add_up(again, 8 * MIB);
        mmap(again, 8 * MIB, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
    }
    return sum;
}

static long spill_over_huge_pages(void) {
    char *next = (char *)((size_t)map(1024 * MIB) + 2 * MIB & -2 * MIB);
    long sum = 0;
    for (int i = 0; i < 150; i++, next += 4 * MIB) {
        sum += add_up(fill(next, 2 * MIB + PAGE), 2 * MIB);
        madvise(next, 4 * MIB, MADV_DONTNEED);
    }
    return sum;
}

static long move(void) {
    char *data = fill(map(USED), USED);
    long sum = 0;
    for (int i = 0; i < 3; i++) {
        data = mremap(data, USED, USED, MREMAP_MAYMOVE | MREMAP_FIXED, map(USED));
        for (size_t at = 0; at < USED; at += 64) sum += data[at];
    }
    return sum;
}

static long fill_at_random(void) {
    char *table = map(USED);
    for (unsigned i = 0, random = 1; i < 200000; i++) {
        random = random * 1664525 + 1013904223;
        table[(random >> 8) % (USED / PAGE) * PAGE]++;
    }
    return add_up(table, USED);
}

int main(int count, char **arguments) {
    long (*jobs[])(void) = {map_a_file_again_and_again, spill_over_huge_pages, move, fill_at_random};
    printf("%ld\n", jobs[arguments[1][0] - '0']());
}
