/* Announces pools of each kind, and prints what a check on request counts after each step. */
#include <stdio.h>
#include <stdlib.h>
#include <valgrind/memcheck.h>

char *pool, *held;
static char meta_room[4096];

static void count(const char *step) {
    unsigned long bytes[4] = {0}, blocks[4] = {0};
    VALGRIND_DO_ADDED_LEAK_CHECK;
    VALGRIND_COUNT_LEAKS(bytes[0], bytes[1], bytes[2], bytes[3]);
    VALGRIND_COUNT_LEAK_BLOCKS(blocks[0], blocks[1], blocks[2], blocks[3]);
    printf("%s: lost %lu in %lu, reachable %lu in %lu\n", step, bytes[0], blocks[0], bytes[2], blocks[2]);
}

static void scrub(void) {
    volatile char stack[4096];
    for (int i = 0; i < sizeof stack; i++) stack[i] = 0;
}

static void cut(void) {
    VALGRIND_CREATE_MEMPOOL(pool, 0, 0);
    for (int i = 1; i <= 4; i++) VALGRIND_MEMPOOL_ALLOC(pool, pool + 512 * i, 100 * i);
    held = pool + 512;
}
static void free_one(void) { VALGRIND_MEMPOOL_FREE(pool, pool + 1024); }
static void change(void) { VALGRIND_MEMPOOL_CHANGE(pool, pool + 1536, pool + 1600, 50); }
static void trim(void) { VALGRIND_MEMPOOL_TRIM(pool, pool, 2048 + 30); }

static void nest(void) {
    VALGRIND_CREATE_MEMPOOL_EXT(&held, 0, 0, VALGRIND_MEMPOOL_METAPOOL | VALGRIND_MEMPOOL_AUTO_FREE);
    VALGRIND_MEMPOOL_ALLOC(&held, meta_room + 64, 2000);
    VALGRIND_MALLOCLIKE_BLOCK(meta_room + 128, 700, 0, 0);
}
static void free_nest(void) { VALGRIND_MEMPOOL_FREE(&held, meta_room + 64); }

#define STEP(name) name(), scrub(), count(#name)

int main(void) {
    setbuf(stdout, 0);
    pool = malloc(4096);
    STEP(cut);
    STEP(free_one);
    STEP(change);
    STEP(trim);
    nest();
    STEP(free_nest);
    printf("%d %d\n", VALGRIND_MEMPOOL_EXISTS(pool), VALGRIND_MEMPOOL_EXISTS(pool + 1));
}
