// Takes blocks from malloc, and gives them back through an entry point that only jemalloc has.
#include <jemalloc/jemalloc.h>
#include <stdio.h>

int main(void) {
    for (size_t size = 100; size < 5000; size++) {
        void *volatile block = malloc(size);
        sdallocx(block, size, 0);
    }
    puts("done");
}
