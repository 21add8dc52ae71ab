/* Unicorn would run vpaddd as the two-operand paddd, and print 3 rather than 5. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile int progress;
static void on_illegal(int signal) { _exit(progress); }

__attribute__((noinline)) static int add_vectors(void) {
    int sum;
    __asm__ volatile("mov $1, %0; movd %0, %%xmm0; inc %0; movd %0, %%xmm1; inc %0; movd %0, %%xmm2; movl $41, %1;"
                     "vpaddd %%xmm1, %%xmm2, %%xmm0; movl $42, %1; movd %%xmm0, %0"
                     : "=&r"(sum), "=m"(progress) : : "xmm0", "xmm1", "xmm2");
    return sum;
}

int main(int argc, char **argv) {
    if (argc > 1) signal(SIGILL, on_illegal);
    free(malloc(100));
    printf("%d\n", add_vectors());
}
