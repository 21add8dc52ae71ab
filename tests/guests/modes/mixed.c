/* jemalloc's own entry points and the standard ones, on the same blocks. */
#include <jemalloc/jemalloc.h>
#include <stdlib.h>

int main(void) {
    void *first = rallocx(malloc(1000), 20 << 20, 0);
    void *second = realloc(mallocx(3000, MALLOCX_ALIGN(64)), 4000);
    xallocx(second, 4050, 0, 0);
    sdallocx(first, 20 << 20, 0);
    free(second);
    dallocx(calloc(1, 10), 0);
    return 0;
}
