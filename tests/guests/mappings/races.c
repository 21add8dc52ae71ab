/* Both sides run the same loops at once: locked instructions, then a lock that only a fence makes safe. */
#include "pair.h"

#define ROUNDS 500000

static struct shared {
    _Alignas(16) unsigned __int128 pair;
    uint64_t added, exchanged, under_xchg, under_bts, under_fence;
    uint32_t xchg_lock, bts_lock;
    uint16_t subtracted;
    volatile long progress[2];
    long rounds[2], exchanges[2], entries[2];
    /* A store waits longest when its line of the cache has to be fetched. */
    struct { _Alignas(64) volatile long value; } wants[2];
} *s;

static void one_round(int side) {
    __sync_fetch_and_add(&s->added, 1);
    __sync_fetch_and_sub(&s->subtracted, 1);
    /* A failed exchange is not tried again, since the slower side might never succeed. */
    uint64_t word = s->exchanged;
    s->exchanges[side] += __sync_bool_compare_and_swap(&s->exchanged, word, word + 1);
    unsigned __int128 pair = s->pair;
    s->exchanges[side] += __sync_bool_compare_and_swap(&s->pair, pair, pair + 1);

    if (!__sync_lock_test_and_set(&s->xchg_lock, 1)) {
        s->under_xchg++, s->entries[side]++;
        __sync_lock_release(&s->xchg_lock);
    }
    char was_taken;
    asm volatile("lock btsl $3, %0; setc %1" : "+m"(s->bts_lock), "=r"(was_taken) : : "memory");
    if (!was_taken) {
        s->under_bts++, s->entries[side]++;
        asm volatile("lock btrl $3, %0" : "+m"(s->bts_lock) : : "memory");
    }
}

static void enter_after_fence(int side, int by_mfence) {
    s->wants[side].value = 1;
    if (by_mfence) asm volatile("mfence" : : : "memory");
    else asm volatile("lock orq $0, (%%rsp)" : : : "memory");
    if (!s->wants[!side].value) s->under_fence++, s->entries[side]++;
    asm volatile("" : : : "memory");
    s->wants[side].value = 0;
}

/* Each side goes on until both have done their rounds, so the slower one is never alone. */
static void race(int side) {
    s = map(0, PAGE, RW);
    while (s->progress[0] < ROUNDS || s->progress[1] < ROUNDS) {
        one_round(side);
        for (int i = 0; i < 8; i++) enter_after_fence(side, i != 0);
        s->progress[side] = ++s->rounds[side];
    }
}

static void prepare(void) { ftruncate(file, PAGE); }
static void inside(void) { race(1); }

static void outside(void) {
    race(0);
    SHOW(wait_for_inside());
    long rounds = s->rounds[0] + s->rounds[1];
    SHOW(rounds - s->added);
    SHOW(s->exchanges[0] + s->exchanges[1] - s->exchanged - s->pair);
    SHOW((uint16_t)(rounds + s->subtracted));
    SHOW(s->entries[0] + s->entries[1] - s->under_xchg - s->under_bts - s->under_fence);
}
