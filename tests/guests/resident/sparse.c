/* Writes one byte in each 2 MiB of some mappings, and prints how many huge pages' worth each makes resident. */
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "rss.h"

#define HUGE (2L << 20)
#define COUNT 8

static char *aligned_mapping(void) {
    char *start = mmap(0, (COUNT + 1) * HUGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start + -(uintptr_t)start % HUGE;
}

static void touch(const char *name, char *table) {
    long before = resident_kib();
    for (int i = 0; i < COUNT; i++) table[i * HUGE + HUGE / 2] = 1;
    printf("%s %ld, ", name, ((resident_kib() - before) * 1024 + HUGE / 2) / HUGE);
}

static char *advised(long length, int advice) {
    char *table = aligned_mapping();
    madvise(table, length, advice);
    return table;
}

int main(void) {
    touch("plain", aligned_mapping());
    char *table = advised(COUNT * HUGE, MADV_HUGEPAGE);
    touch("wanted", table);
    madvise(table, COUNT * HUGE, MADV_DONTNEED);
    touch("again", table);
    touch("short", advised(COUNT * HUGE - 4096, MADV_HUGEPAGE));
    touch("refused", advised(COUNT * HUGE, MADV_NOHUGEPAGE));
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    touch("disabled", advised(COUNT * HUGE, MADV_HUGEPAGE));

    char setting[64] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "r");
    if (file) fgets(setting, sizeof setting, file);
    fputs(setting, stdout);
}
