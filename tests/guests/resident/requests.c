/* Each thread serves a request that needs a large buffer and then many small blocks. It prints its resident anonymous KiB.
   The argument's letters: k keeps a few blocks among those, w has the threads work at once, after main has had the buffers, and T trims. */
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rss.h"

#define THREADS 4
#define PARTS 2500

static const char *letters;
static sem_t served;
static pthread_barrier_t filled;

static void *get(size_t size) { return memset(malloc(size), 1, size); }

static void *note(void) { return get(600); }

static void *serve(void *unused)
{
    void *parts[PARTS];

    for (int round = 0; round < 2; round++) {
        if (!strchr(letters, 'w'))
            free(get(2800000));
        for (int i = 0; i < PARTS; i++) {
            parts[i] = get(2000);
            if (strchr(letters, 'k') && i % 100 == 99)
                note();
        }
        if (strchr(letters, 'w'))
            pthread_barrier_wait(&filled);
        for (int i = 0; i < PARTS; i++)
            free(parts[i]);
    }
    sem_post(&served);
    pause();
    return NULL;
}

int main(int count, char **arguments)
{
    pthread_t thread;

    letters = arguments[1];
    /* This one is too large to raise the threshold. */
    free(malloc(32 << 20));
    for (int i = 0; i < 2 && strchr(letters, 'w'); i++)
        free(aligned_alloc(4096, 2800000));
    sem_init(&served, 0, 0);
    pthread_barrier_init(&filled, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        pthread_create(&thread, NULL, serve, NULL);
        if (!strchr(letters, 'w'))
            sem_wait(&served);
    }
    for (int i = 0; i < THREADS && strchr(letters, 'w'); i++)
        sem_wait(&served);
    if (strchr(letters, 'T'))
        malloc_trim(0);
    printf("%ld\n", resident_kib());
}
