/* Functions in which the way to the `ret` is hard to follow, to be built with and without unwind tables. */
#include <stdlib.h>

#define REAL __attribute__((noipa))

void *volatile kept;
volatile int choice = 3;

REAL void take(int size) { kept = malloc(size); }
REAL __attribute__((cold)) void take_rarely(int size) { kept = malloc(size); }

REAL void around_a_switch(void) {
    take(10000);
    switch (choice) {
    case 0: choice += 11; break;
    case 1: choice *= 7; break;
    case 2: choice ^= 9; break;
    case 3: take(11000); break;
    case 4: choice <<= 2; break;
    case 5: choice -= 4; break;
    default: __builtin_unreachable();
    }
    choice = 3;
}

REAL void with_a_cold_part(int size) {
    take(size);
    if (choice == 3) {
        take_rarely(size + 1000);
        take(size + 2000);
    }
    choice = 3;
}

REAL void with_an_array(int size) {
    char array[size];
    take(size);
    __asm__ volatile("" : : "r"(array) : "memory");
}

REAL void with_a_large_frame(void) {
    char array[1 << 18];
    take(16000);
    __asm__ volatile("" : : "r"(array) : "memory");
}

/* The early return, which needs no frame, may be placed straight after the call of `exit`. */
REAL void ends_the_program(int size) {
    if (__builtin_expect_with_probability(size == 0, 1, 0.0001))
        return;
    take(size);
    free(kept);
    exit(0);
}

int main(void) {
    around_a_switch();
    with_a_cold_part(12000);
    with_an_array(15000);
    with_a_large_frame();
    ends_the_program(17000);
    return 1;
}
