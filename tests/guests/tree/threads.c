// Threads that allocate from one call stack. Two have names, and two do not.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>

struct job {
    const char *name;
    size_t bytes;
};

static void *unpack(size_t bytes) { return malloc(bytes); }

static void *run(void *argument) {
    struct job *job = argument;
    if (job->name) {
        pthread_setname_np(pthread_self(), job->name);
    }
    for (int round = 0; round < 10; round++) {
        free(malloc(8));
    }
    return unpack(job->bytes);
}

int main(void) {
    struct job jobs[] = {{"video", 7000000}, {"audio", 2000000}, {NULL, 1000000}, {NULL, 500000}};
    pthread_t threads[4];
    for (int index = 0; index < 4; index++) {
        pthread_create(&threads[index], NULL, run, &jobs[index]);
    }
    for (int index = 0; index < 4; index++) {
        pthread_join(threads[index], NULL);
    }
}
