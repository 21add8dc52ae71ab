/* The C half of mixed.go. */
#include <pthread.h>
#include <stdlib.h>

void callBack(void);

static void *volatile last;

void *take(size_t size) {
    last = malloc(size);
    return last;
}

void *take_after_callback(size_t size) {
    callBack();
    last = malloc(size);
    return last;
}

static void *run(void *unused) {
    callBack();
    return unused;
}

void call_back_from_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, run, NULL);
    pthread_join(thread, NULL);
}
