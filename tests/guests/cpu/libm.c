/* What libm makes of the floating-point environment. */
#define _GNU_SOURCE
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <xmmintrin.h>

#define SHOW(format, expression) do { \
    feclearexcept(FE_ALL_EXCEPT); \
    volatile __typeof__(expression) value = expression; \
    int raised = fetestexcept(FE_ALL_EXCEPT); \
    printf("%s = " format ", raised %x\n", #expression, value, raised); \
} while (0)

static sigjmp_buf escape;
static void on_trap(int number, siginfo_t *info, void *context) { siglongjmp(escape, info->si_code); }

int main(int argc, char **argv) {
    volatile double zero = 0, one = 1, three = 3, least = DBL_MIN, most = DBL_MAX, near_one = 1 + DBL_EPSILON;
    volatile long double long_zero = 0, long_three = 3, huge = 1e4000L;
    int modes[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    for (int i = 0; i < 4; i++) {
        fesetround(modes[i]);
        SHOW("%a", one / three); SHOW("%a", one / zero); SHOW("%a", zero / zero); SHOW("%a", one + three);
        SHOW("%a", most * three); SHOW("%a", least / three); SHOW("%a", sqrt(-one)); SHOW("%ld", lrint(one / three));
        SHOW("%a", fma(near_one, near_one, -one)); SHOW("%a", fma(most, three, -most)); SHOW("%a", fma(least, least, least));
        SHOW("%a", fmaf(near_one / three, three, -one));
        SHOW("%La", long_three / 7); SHOW("%La", long_zero / long_zero); SHOW("%La", huge * huge);
        SHOW("%La", fmodl(huge, long_three)); SHOW("%La", remainderl(huge, long_three + 4)); SHOW("%La", fmal(huge, 1 / huge, -1));
        /* glibc's own fma has no other way to round correctly than to watch the inexact flag. */
        unsigned long sum = 0;
        for (double x = 0.1; x < 1e6; x *= 1.003) {
            union { double value; unsigned long bits; } result = {fma(x, 1 / (x + one), -one + least)};
            sum = sum * 31 + result.bits;
        }
        printf("many %lx\n", sum);
    }
    fesetround(FE_TONEAREST);
    printf("%.17Lg %.17Lg %.17Lg %.17Lg\n", sinl(long_three), expl(long_three), logl(long_three), powl(long_three, 0.3L));
    _mm_setcsr(_mm_getcsr() | 0x8000);
    SHOW("%a", least / three); SHOW("%La", LDBL_MIN / long_three);

    sigaction(SIGFPE, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    int code = sigsetjmp(escape, 1);
    if (!code) {
        feclearexcept(FE_ALL_EXCEPT);
        feenableexcept(FE_DIVBYZERO);
        if (argc > 1) long_three /= long_zero; else three /= zero;
    }
    printf("trapped with code %d\n", code);
}
