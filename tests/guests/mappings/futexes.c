/* Process-shared locks, on which each side must sleep until the other wakes it. */
#include "pair.h"
#include <semaphore.h>

#define ROUNDS 20000
#define HANDOVERS 200

static struct shared {
    pthread_mutex_t mutex, held_by_outside, held_by_inside;
    pthread_cond_t changed;
    sem_t to_inside, to_outside;
    long counter, turn, rounds[2];
} *s;

static void prepare(void) {
    pthread_mutexattr_t robust;
    pthread_condattr_t shared;
    ftruncate(file, PAGE);
    s = map(0, PAGE, RW);
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&s->mutex, &robust);
    pthread_mutex_init(&s->held_by_outside, &robust);
    pthread_mutex_init(&s->held_by_inside, &robust);
    pthread_condattr_init(&shared);
    pthread_condattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_cond_init(&s->changed, &shared);
    sem_init(&s->to_inside, 1, 0);
    sem_init(&s->to_outside, 1, 0);
}

static void take_turns(int side) {
    pthread_mutex_lock(&s->mutex);
    for (int i = 0; i < HANDOVERS; i++) {
        while (s->turn % 2 != side) pthread_cond_wait(&s->changed, &s->mutex);
        s->turn++;
        pthread_cond_signal(&s->changed);
    }
    pthread_mutex_unlock(&s->mutex);
}

static void count(int side) {
    for (int is_done = 0; !is_done;) {
        pthread_mutex_lock(&s->mutex);
        long seen = s->counter;
        if (s->rounds[side]++ % 64 == 0) sched_yield();
        s->counter = seen + 1;
        is_done = s->rounds[0] >= ROUNDS && s->rounds[1] >= ROUNDS;
        pthread_mutex_unlock(&s->mutex);
    }
}

static void wait_for_waiter(pthread_mutex_t *mutex) {
    const unsigned futex_waiters = 1u << 31;
    while (!(*(volatile unsigned *)mutex & futex_waiters)) sched_yield();
}

static void *die_holding(void *mutex) {
    pthread_mutex_lock(mutex);
    sem_post(&s->to_inside);
    wait_for_waiter(mutex);
    return NULL;
}

static void *keep_busy(void *unused) {
    for (;;) usleep(100);
}

static void outside(void) {
    pthread_t holder;
    sem_wait(&s->to_outside);
    pthread_create(&holder, NULL, die_holding, &s->held_by_outside);
    take_turns(0);
    count(0);
    sem_wait(&s->to_outside);
    int outcome = pthread_mutex_lock(&s->held_by_inside);
    SHOW(wait_for_inside());
    SHOW(outcome == EOWNERDEAD);
    SHOW(s->turn);
    SHOW(s->rounds[0] + s->rounds[1] - s->counter);
}

static void inside(void) {
    pthread_t busy;
    struct timespec deadline;
    s = map(0, PAGE, RW);
    /* A timeout must not pass at once merely because no guest has anything to do. */
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 3600;
    sem_post(&s->to_outside);
    SHOW(sem_timedwait(&s->to_inside, &deadline));
    SHOW(pthread_mutex_lock(&s->held_by_outside) == EOWNERDEAD);
    take_turns(1);
    pthread_create(&busy, NULL, keep_busy, NULL);
    count(1);
    pthread_mutex_lock(&s->held_by_inside);
    sem_post(&s->to_outside);
    wait_for_waiter(&s->held_by_inside);
}
