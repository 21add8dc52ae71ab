/* Four threads each hold a block so briefly that the default schedule never has two at once. An argument names what
   the program does when it has. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, BLOCK = 1000000 };

static atomic_int holding, overlaps;
static pthread_barrier_t start;

static void *work(void *unused) {
    pthread_barrier_wait(&start);
    for (int round = 0; round < 10; round++) {
        void *volatile block = malloc(BLOCK);
        if (holding++) overlaps++;
        for (volatile int i = 0; i < 50; i++) {}
        holding--;
        free(block);
    }
    return NULL;
}

int main(int argc, char **argv) {
    const char *mishap = argc > 1 ? argv[1] : "";
    char line[32] = "";
    fgets(line, sizeof line, stdin);
    printf("read %s\n", line);
    fflush(stdout);
    fprintf(stderr, "starting\n");

    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%d overlaps\n", overlaps);

    if (overlaps && !strcmp(mishap, "crash")) abort();
    if (overlaps && !strcmp(mishap, "deadlock")) pthread_barrier_wait(&start);
    return overlaps && !strcmp(mishap, "exit") ? 3 : 0;
}
