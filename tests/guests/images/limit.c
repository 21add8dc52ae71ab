// Sizes a cache by its cgroup's limit, and prints how the cgroup's figures follow it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long figure(const char *name) {
    char path[64];
    long bytes = -1;
    snprintf(path, sizeof path, "/sys/fs/cgroup/memory.%s", name);
    FILE *file = fopen(path, "r");
    if (fscanf(file, "%ld", &bytes) != 1) bytes = -1;
    fclose(file);
    return bytes;
}

int main(void) {
    long size = figure("max") / 4;
    char *volatile cache = memset(malloc(size), 1, size);
    long with_cache = figure("current");
    free(cache);
    printf("%ld %ld %ld %ld\n", size >> 20, with_cache >> 20, figure("current") >> 20, figure("peak") >> 20);
}
