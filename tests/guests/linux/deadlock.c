#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *wants_the_lock(void *unused) { return (void *)(long)pthread_mutex_lock(&lock); }

int main(void) {
    pthread_t thread;
    free(malloc(12345));
    pthread_mutex_lock(&lock);
    pthread_create(&thread, NULL, wants_the_lock, NULL);
    return pthread_join(thread, NULL);
}
