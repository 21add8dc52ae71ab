/* Random sizes, alignments and lifetimes, so that usable sizes depend on every placement rule. */
#include <malloc.h>
#include <stdlib.h>

static unsigned state = 99;
static unsigned pick(unsigned n) { return ((state = state * 1664525u + 1013904223u) >> 10) % n; }

int main(void) {
    static void *slots[3000];
    for (int step = 0; step < 60000; step++) {
        void **slot = &slots[pick(3000)];
        size_t size = 1 + pick(pick(20) ? 600 : 6000);
        if (pick(4) == 0) *slot = realloc(*slot, size);
        else free(*slot), *slot = pick(30) ? malloc(size) : memalign(32 << pick(5), size);
    }
    return 0;
}
