// A native library with threads of its own, for pool.py. Each block has a size that tells which work made it.
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

struct worker {
    sem_t asked, answered;
    size_t size;
    struct worker *helper;
};

static struct worker first, second;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t background_done, rival_arrived, rival_released;
static atomic_int may_go;
void *volatile kept;

static void ask(struct worker *worker, size_t size) {
    worker->size = size;
    sem_post(&worker->asked);
    sem_wait(&worker->answered);
}

static void *serve(void *argument) {
    struct worker *worker = argument;
    for (;;) {
        sem_wait(&worker->asked);
        if (worker->helper) {
            kept = malloc(worker->size);
            ask(worker->helper, worker->size + 1000);
        } else {
            kept = calloc(worker->size, 1);
        }
        sem_post(&worker->answered);
    }
}

static void start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, argument);
}

void start_pool(void) {
    first.helper = &second;
    start(serve, &first);
    start(serve, &second);
    usleep(1000);
}

void compute(size_t size) { ask(&first, size); }

static sem_t polled_done;
static atomic_size_t polled_size;

static void *poll_for_work(void *unused) {
    for (;;) {
        sched_yield();
        size_t size = atomic_exchange(&polled_size, 0);
        if (size == 0) continue;
        if (size == 1) return NULL;
        kept = malloc(size);
        sem_post(&polled_done);
    }
}

void compute_by_polling(size_t size, int is_first) {
    if (is_first) start(poll_for_work, NULL);
    polled_size = size;
    sem_wait(&polled_done);
}

// The poller works meanwhile, but nobody waits for that.
void submit_and_sleep(size_t size) {
    polled_size = size;
    usleep(1000);
    polled_size = 1;
}

static void *finish(void *size) {
    kept = malloc((size_t)size);
    sem_post(&background_done);
    return NULL;
}

static void *after_timer(void *size) {
    usleep(50000);
    return finish(size);
}

static void *after_spinning(void *size) {
    while (!may_go) sched_yield();
    may_go = 0;
    return finish(size);
}

static void *after_lock(void *size) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return finish(size);
}

void await_background(void) { sem_wait(&background_done); }
void start_timer(size_t size) { start(after_timer, (void *)size); }
void start_spinner(size_t size) { start(after_spinning, (void *)size); }

void in_new_thread(size_t size) {
    start(finish, (void *)size);
    await_background();
}

void start_timer_and_wait(size_t size) {
    start_timer(size);
    await_background();
}

void outwait_spinner(void) {
    may_go = 1;
    await_background();
}

void start_behind_lock(size_t size) {
    pthread_mutex_lock(&lock);
    start(after_lock, (void *)size);
    usleep(1000);
}

void unlock_and_wait(void) {
    pthread_mutex_unlock(&lock);
    await_background();
}

void be_rival(void) {
    sem_post(&rival_arrived);
    sem_wait(&rival_released);
}

void await_rival(void) { sem_wait(&rival_arrived); }
void release_rival(void) { sem_post(&rival_released); }
