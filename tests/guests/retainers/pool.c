// An allocator of the program's own hands out pieces of blocks from `malloc`, and one piece is lost.
#include <stdlib.h>

char *next, *end;
void *kept;

__attribute__((noinline)) void *pool_take(size_t size) {
    if (next + size > end) end = (next = malloc(1 << 16)) + (1 << 16);
    next += size + 16;
    return next - size - 16;
}

__attribute__((noinline)) void lose(void) { pool_take(496); }

int main(void) {
    kept = pool_take(1008);
    lose();
    *(void **)kept = pool_take(2000);
}
