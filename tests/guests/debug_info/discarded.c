/* The linker discards `unused`, whose inlined calls then seem to cover the first pages of code. */
#include <stdlib.h>

volatile int state;
void *volatile kept;

static inline __attribute__((always_inline)) void step(int amount) {
    if (state > amount)
        state += 3 * amount;
    else
        state ^= amount;
}

#define FOUR(code) code code code code

void unused(void) { FOUR(FOUR(FOUR(FOUR(step(__LINE__); step(state);)))) }

__attribute__((noinline)) void fill_table(void) { kept = malloc(100000); }

int main(void) {
    fill_table();
    free(kept);
}
