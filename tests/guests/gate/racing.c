/* Threads race without a lock, so natively the peak and the total differ on every run. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

static volatile long total;

static void *churn(void *unused) {
    void *blocks[64] = { 0 };
    unsigned seed;
    getrandom(&seed, sizeof seed, 0);
    for (int i = 0; i < 20000; i++) {
        long seen = total;
        free(blocks[i % 64]);
        blocks[i % 64] = malloc(1 + (rand_r(&seed) + seen) % 9000);
        total = seen + 1;
    }
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, churn, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    printf("%ld %d\n", total, getchar());
}
