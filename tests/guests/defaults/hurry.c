// Counts off several seconds' worth of instructions as fast as any can run, and prints the date in milliseconds.
#include <stdio.h>
#include <time.h>

int main(void) {
    for (long round = 0; round < 80000000; round++) __asm__ volatile(".rept 50; nop; .endr");
    struct timespec date;
    clock_gettime(CLOCK_REALTIME, &date);
    printf("%ld\n", date.tv_sec * 1000 + date.tv_nsec / 1000000);
}
