/* Prints a checksum of the results and exceptions of seeded x87 arithmetic, for each precision and rounding mode. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { ALL_EXCEPTIONS = 0x3f, BIAS = 0x3fff };

static uint64_t state = 1;

static uint64_t draw(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 32;
}

/* Runs of zeros and of ones make ties, carries and cancellations. The exponents reach both ends of the range. */
static long double number(void) {
    static const int centres[] = {BIAS, BIAS, BIAS, BIAS, 40, 2 * BIAS - 40, BIAS / 2, BIAS + BIAS / 2};
    uint64_t digits = draw();
    uint64_t run = UINT64_MAX >> draw() % 64;
    int shape = draw() % 3;
    int reach = draw() % 2 ? 2 : 41;
    int centre = centres[draw() % 8];
    uint16_t head = centre - reach + 1 + draw() % (2 * reach - 1);
    digits = shape == 0 ? digits : shape == 1 ? digits | run : digits & ~run;
    digits = head ? digits | 1ul << 63 : digits >> 1;
    head |= draw() % 2 << 15;

    long double value = 0;
    memcpy(&value, &digits, sizeof digits);
    memcpy((char *)&value + sizeof digits, &head, sizeof head);
    return value;
}

#define RUN(code) __asm__ volatile("fnclex;" code "; fnstsw %1" : "=t"(result), "=m"(status) : "0"(a), "u"(b) : "st(1)")

static uint64_t checksum(void) {
    uint64_t sum = 0;
    for (int round = 0; round < 120000; round++) {
        long double a = number();
        long double b = number();
        long double result;
        uint16_t status;
        switch (round % 6) {
        case 0: RUN("faddp"); break;
        case 1: RUN("fsubp"); break;
        case 2: RUN("fxch; fsubr %%st(1), %%st; fstp %%st(1)"); break;
        case 3: RUN("fmulp"); break;
        case 4: RUN("fdivp"); break;
        default: RUN("fld %%st(1); fdivr %%st(1), %%st; fstp %%st(2); fstp %%st(0)"); break;
        }
        uint64_t words[2] = {0};
        memcpy(words, &result, 10);
        sum = (sum ^ sum >> 29 ^ words[0]) * 0x100000001b3 + (words[1] << 8 | (status & ALL_EXCEPTIONS));
    }
    return sum;
}

int main(void) {
    static const int precisions[] = {0, 2, 3};
    for (int i = 0; i < 3; i++)
        for (int mode = 0; mode < 4; mode++) {
            uint16_t control = ALL_EXCEPTIONS | precisions[i] << 8 | mode << 10;
            __asm__ volatile("fldcw %0" : : "m"(control));
            printf("%d %d %016lx\n", precisions[i], mode, checksum());
        }
}
