/* Straight-line code that is longer than any block. Where blocks end decides where threads take turns. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static unsigned long order;

static void *work(void *id) {
    for (int round = 0; round < 40; round++) {
        unsigned long cells[2] = {round, 1};
        __asm__ volatile(".rept 700; rolq %%cl, %0; adcq %%rcx, %1; popcnt %0, %%rax; shldq $3, %%rax, %1; .endr"
                         : "+m"(cells[0]), "+m"(cells[1]) : "c"(round) : "rax", "cc");
        order = order * 31 + (unsigned long)id + cells[1];
        free(malloc(1 + order % 1000));
    }
    return NULL;
}

int main(void) {
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (long i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    printf("%lx\n", order);
}
