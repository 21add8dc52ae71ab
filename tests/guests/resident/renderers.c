/* Threads take turns at a job that needs 4 MB for a moment, and each one's arena keeps that much.
   It prints its resident anonymous KiB. */
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "rss.h"

#define THREADS 6
#define TILES 100

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t rendered;

static void render(void) {
    void *tiles[TILES];
    for (int i = 0; i < TILES; i++) tiles[i] = memset(malloc(40000), 1, 40000);
    for (int i = 0; i < TILES; i++) free(tiles[i]);
}

static void *work(void *job) {
    /* Its arena is made within this call. */
    free(job);
    pthread_mutex_lock(&turn);
    render();
    pthread_mutex_unlock(&turn);
    pthread_barrier_wait(&rendered);
    pthread_barrier_wait(&rendered);
    return 0;
}

int main(void) {
    /* glibc raises its threshold for trimming once a large block has been freed. */
    free(malloc(8 << 20));
    pthread_barrier_init(&rendered, 0, THREADS + 1);
    pthread_t thread;
    for (int i = 0; i < THREADS; i++) pthread_create(&thread, 0, work, malloc(8));
    pthread_barrier_wait(&rendered);
    printf("%ld\n", resident_kib());
}
