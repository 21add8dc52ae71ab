/* Four threads build and sum linked lists, and share a total under a lock. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct node { struct node *next; unsigned long value; };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long total;

static void *work(void *unused) {
    for (int round = 0; round < 500; round++) {
        struct node *list = NULL;
        for (int i = 0; i < 1000; i++) {
            struct node *node = malloc(sizeof *node + i % 64);
            *node = (struct node){list, i};
            for (int step = 0; step < 20; step++) node->value = node->value * 6364136223846793005 + round;
            list = node;
        }
        pthread_mutex_lock(&lock);
        for (struct node *next; list; list = next) next = list->next, total += list->value, free(list);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    printf("%lx\n", total);
}
