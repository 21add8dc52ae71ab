// Threads wait for deadlines on the real-time clock, and print the order in which they woke.
#include <pthread.h>
#include <stdio.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;

static void *race(void *number) {
    for (int round = 0; round < 40; round++) {
        for (volatile long spin = 0; spin < 30000 * (long)number; spin++) {}
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        // A branch on the carry would make the count of instructions depend on the real date.
        deadline.tv_nsec += 300000 / (long)number;
        deadline.tv_sec += deadline.tv_nsec / 1000000000;
        deadline.tv_nsec %= 1000000000;
        pthread_mutex_lock(&lock);
        pthread_cond_timedwait(&never, &lock, &deadline);
        printf("%ld", (long)number);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    for (long index = 0; index < 4; index++) pthread_create(&threads[index], NULL, race, (void *)(index + 1));
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
}
