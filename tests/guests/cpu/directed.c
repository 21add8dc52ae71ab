/* Prints a checksum of the results and exceptions of seeded arithmetic, for each type and each rounding mode. */
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static uint64_t state = 1;

static uint64_t draw(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 32;
}

/* Few digits make exact results, and the exponents reach beyond where the host's error terms are trusted. */
static double number(int exponents) {
    int digits = 1 + draw() % 53;
    int reach = draw() % 2 ? 4 : exponents;
    return ldexp((int64_t)draw() >> (63 - digits), (int)(draw() % (2 * reach)) - reach - digits);
}

#define CHECK(type, root, exponents) \
    for (unsigned mode = 0; mode < 4; mode++) { \
        uint64_t sum = 0; \
        for (int round = 0; round < 50000; round++) { \
            _mm_setcsr(_MM_MASK_MASK); \
            volatile type a = number(exponents), b = number(exponents), result; \
            _mm_setcsr(_MM_MASK_MASK | mode << 13 | (round % 2 ? _MM_EXCEPT_INEXACT : 0)); \
            int kind = round % 5; \
            result = kind == 0 ? a + b : kind == 1 ? a - b : kind == 2 ? a * b : kind == 3 ? a / b : root(a); \
            uint64_t bits = 0; \
            memcpy(&bits, (void *)&result, sizeof result); \
            sum = (sum ^ sum >> 29 ^ bits) * 0x100000001b3 + _mm_getcsr(); \
        } \
        printf(#type " %u %016lx\n", mode, sum); \
    }

int main(void) {
    CHECK(float, sqrtf, 70)
    CHECK(double, sqrt, 540)
}
