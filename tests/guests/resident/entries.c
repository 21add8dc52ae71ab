/* A cache drops its values and keeps their keys, which lie between them. It prints its resident anonymous KiB.
   The letters of its argument: `n` gives each key a note, `K` and `N` free those too, and `T` trims at the end. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "rss.h"

#define ENTRIES 3000

int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));

void *values[ENTRIES], *keys[ENTRIES], *notes[ENTRIES], *latest;

static void *value(void) { return memset(malloc(5000), 1, 5000); }
static void *key(void) { return memset(malloc(16), 1, 16); }
static void *note(void) { return memset(malloc(16), 1, 16); }

static void free_all(void **blocks) {
    for (int i = 0; i < ENTRIES; i++) free(blocks[i]);
}

int main(int argc, char **argv) {
    for (int i = 0; i < ENTRIES; i++) {
        values[i] = value();
        keys[i] = key();
        if (strchr(argv[1], 'n')) notes[i] = note();
    }
    latest = malloc(100);
    free_all(values);
    if (strchr(argv[1], 'K')) free_all(keys);
    if (strchr(argv[1], 'N')) free_all(notes);
    if (strchr(argv[1], 'T') && mallctl) mallctl("arena.4096.purge", 0, 0, 0, 0);
    if (strchr(argv[1], 'T') && !mallctl) malloc_trim(0);
    printf("%ld\n", resident_kib());
}
