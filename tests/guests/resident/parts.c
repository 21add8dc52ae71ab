/* Fills a different amount of each part of resident memory, and gives most of it back before it exits. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MIB (1 << 20)

char *fill_library_table(void);
static char table[MIB];

static void *map(size_t size, int flags) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
}

static void *map_cache(void) { return map(64 * MIB, MAP_PRIVATE); }

/* The peak comes while both threads' stacks are in use. */
static void *worker(void *unused) {
    char frame[3 * MIB];
    memset(frame, 1, sizeof frame);
    char *shared = memset(map(5 * MIB, MAP_SHARED), 1, 5 * MIB);
    char *cache = memset(map_cache(), 1, 6 * MIB);
    char *written = memset(malloc(7 * MIB), 1, 7 * MIB);
    munmap(shared, 5 * MIB);
    munmap(cache, 64 * MIB);
    free(written);
    return unused;
}

int main(void) {
    char frame[MIB];
    memset(frame, 1, sizeof frame);
    memset(table, 1, sizeof table);
    fill_library_table();
    void *untouched = malloc(100 * MIB);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 * MIB);
    pthread_t thread;
    pthread_create(&thread, &attributes, worker, NULL);
    pthread_join(thread, NULL);
    free(untouched);
}
