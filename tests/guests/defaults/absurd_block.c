// Announces a block of 64 TiB, nearly all of which is unmapped.
#include <stdlib.h>
#include <valgrind/valgrind.h>

char *pool;

int main(void) {
    pool = calloc(1, 100);
    pool[0] = 1;
    VALGRIND_MALLOCLIKE_BLOCK(pool, 1L << 46, 0, 0);
}
