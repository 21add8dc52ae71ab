/* The same call sites, whichever way it is linked and whichever allocator serves it. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char text[7000];

int main(void) {
    void *plain = malloc(10000);
    void *zeroed = calloc(200, 100);
    void *grown = realloc(malloc(5), 30000);
    void *aligned = aligned_alloc(64, 6400), *stored;
    int failed = posix_memalign(&stored, 256, 5000);
    char *copy = strdup(memset(text, 'x', sizeof text - 1));
    failed |= realloc(plain, (size_t)1 << 62) != NULL;
    free(plain), free(zeroed), free(grown), free(aligned), free(stored), free(copy);
    puts("done");
    return failed;
}
