/* Small blocks that outlive their large neighbours keep 40 MB from going back, and later blocks do not fit the holes.
   With an argument, it asks glibc to give back what it can. It prints its resident anonymous KiB. */
#include <malloc.h>
#include "rss.h"
#include <stdlib.h>
#include <string.h>

#define PAIRS 2000
#define LATER_BLOCKS 400

void *scratches[PAIRS], *pins[PAIRS], *laters[LATER_BLOCKS];

static void *scratch(void) { return memset(malloc(20000), 1, 20000); }
static void *pin(void) { return memset(malloc(32), 1, 32); }
static void *later(void) { return memset(malloc(100000), 1, 100000); }

int main(int argc, char **argv) {
    for (int i = 0; i < PAIRS; i++) {
        scratches[i] = scratch();
        pins[i] = pin();
    }
    for (int i = 0; i < PAIRS; i++) free(scratches[i]);
    if (argc > 1) malloc_trim(0);
    for (int i = 0; i < LATER_BLOCKS; i++) laters[i] = later();
    printf("%ld\n", resident_kib());
}
