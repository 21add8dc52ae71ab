/* Free memory stays as large, but comes to lie between small blocks. A thread has an arena that does not matter. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define COUNT 20000

void *blocks[COUNT], *survivors[COUNT];

static void *work(void *unused) { return malloc(100); }

static void *filled(size_t size) { return memset(malloc(size), 1, size); }

static void free_blocks(void)
{
    for (int i = 0; i < COUNT; i++) {
        free(blocks[i]);
        blocks[i] = NULL;
    }
}

int main(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
    for (int i = 0; i < COUNT; i++)
        blocks[i] = filled(1000);
    survivors[COUNT - 1] = malloc(2000);
    free_blocks();
    filled(40 << 20);
    for (int i = 0; i < COUNT - 1000; i++) {
        blocks[i] = filled(1000);
        survivors[i] = malloc(24);
    }
    free_blocks();
    memset(malloc(33 << 20), 1, 1 << 20);
    free(malloc(1));
}
