#include "check.h"
#include <fenv.h>
#include <linux/futex.h>
#include <sched.h>
#include <semaphore.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long counter;
static __thread long own = 7;
static volatile int flag;
static uint32_t word, other_word;

static pthread_t start(void *(*body)(void *), long argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, (void *)argument);
    return thread;
}

static long join(pthread_t thread) {
    void *result;
    pthread_join(thread, &result);
    return (long)result;
}

static long futex(uint32_t *at, int operation, uint32_t value, long second, uint32_t *at2, uint32_t third) {
    return syscall(SYS_futex, at, operation, value, second, at2, third);
}

static void *count(void *rank) {
    fesetround((long)rank % 2 ? FE_UPWARD : FE_DOWNWARD);
    volatile long double sum = 0;
    for (int i = 1; i < 30000; i++) {
        pthread_mutex_lock(&lock);
        counter++, own++, sum += 1.0L / i + 1.0 / (i + 2);
        free(malloc(i % 200));
        pthread_mutex_unlock(&lock);
    }
    return (void *)(own + (long)(sum * 1e16L));
}

static void *raise_flag(void *unused) { return (void *)(long)(flag = 1); }
static void *wait_on_bits(void *bits) { return (void *)futex(&word, FUTEX_WAIT_BITSET, 0, 0, NULL, (long)bits); }
static void *die_holding(void *mutex) { return (void *)(long)pthread_mutex_lock(mutex); }
static void *sleep_long(void *unused) { return (void *)(long)sleep(1000); }
static void *outlive(void *first) { SHOW(pthread_join((pthread_t)first, NULL)); exit(3); }

static void mutex_with(int protocol) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&lock, &attributes);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = start(count, i);
    for (int i = 0; i < 4; i++) SHOW(join(threads[i]));
    SHOW(counter);
    join(start(die_holding, (long)&lock));
    SHOW(pthread_mutex_lock(&lock) == EOWNERDEAD);
    pthread_mutex_consistent(&lock);
    pthread_mutex_unlock(&lock);
}

static void futexes(void) {
    SHOW(futex(&word, FUTEX_WAIT, 1, 0, NULL, 0));
    SHOW(futex(&word, FUTEX_WAIT, 0, (long)&(struct timespec){ 0, 1000000 }, NULL, 0));
    SHOW(futex(BAD, FUTEX_WAIT, 0, 0, NULL, 0));
    pthread_t threads[3] = { start(wait_on_bits, 1), start(wait_on_bits, 2), start(wait_on_bits, 2) };
    while (futex(&word, FUTEX_CMP_REQUEUE, 0, 9, &word, 0) < 3) usleep(1000);
    SHOW(futex(&word, FUTEX_WAKE_BITSET, 9, 0, NULL, 1));
    SHOW(futex(&word, FUTEX_CMP_REQUEUE, 0, 9, &other_word, 5));
    SHOW(futex(&word, FUTEX_CMP_REQUEUE, 1, 9, &other_word, 0));
    SHOW(futex(&word, FUTEX_WAKE_OP, 1, 1, &other_word, FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_EQ, 0)));
    SHOW(other_word + join(threads[0]) + join(threads[1]) + join(threads[2]));
    sem_t *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(shared, 1, 0);
    pid_t child = SPAWN(usleep(10000); sem_post(shared));
    SHOW(sem_wait(shared) + reap(child));
}

int main(void) {
    pthread_t thread = start(raise_flag, 0);
    while (!flag) {}
    SHOW(join(thread) + own);
    mutex_with(PTHREAD_PRIO_NONE);
    mutex_with(PTHREAD_PRIO_INHERIT);
    futexes();

    struct timespec soon;
    clock_gettime(CLOCK_REALTIME, &soon);
    soon.tv_nsec = 999999999;
    pthread_mutex_lock(&lock);
    SHOW(pthread_cond_timedwait(&changed, &lock, &soon) == ETIMEDOUT);
    char name[16];
    thread = start(sleep_long, 0);
    SHOW(pthread_setname_np(thread, "sleeper") + pthread_getname_np(thread, name, sizeof name));
    TEXT(name);
    SHOW((pthread_cancel(thread), join(thread) == (long)PTHREAD_CANCELED));
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    SHOW(sched_setaffinity(0, sizeof cpus, &cpus));
    CPU_SET(sched_getcpu(), &cpus);
    SHOW((sched_setaffinity(0, sizeof cpus, &cpus), sched_getaffinity(0, sizeof cpus, &cpus), CPU_COUNT(&cpus)));
    SHOW(sched_yield());
    start(sleep_long, 0);
    start(outlive, (long)pthread_self());
    pthread_exit(NULL);
}
