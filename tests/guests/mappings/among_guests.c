/* Shares a file only among its own processes, which keep a lock, counters and code in it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
/* This is more than the engine keeps track of at once. */
#define CODE_PAGES 1500
#define WORKERS 3

struct shared {
    pthread_mutex_t mutex;
    long counter, atomic;
};

static void work(struct shared *s) {
    for (int i = 0; i < 20000; i++) {
        pthread_mutex_lock(&s->mutex);
        s->counter++;
        if (i % 1000 == 0) usleep(10);
        pthread_mutex_unlock(&s->mutex);
        /* The sizes depend on the order of the turns, so the profile shows that. */
        free(malloc(__sync_fetch_and_add(&s->atomic, 1)));
    }
}

static long run_code(int file, char *writable, int added) {
    char *code = mmap(NULL, CODE_PAGES * PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, PAGE);
    long sum = 0;
    for (int round = 0; round < 3; round++) {
        for (int page = 0; page < CODE_PAGES; page++) {
            struct __attribute__((packed)) { char mov_eax; int value; char ret; } function = { 0xb8, page + added + round, 0xc3 };
            if (round == 1) pwrite(file, &function, sizeof function, (page + 1) * PAGE);
            else memcpy(writable + page * PAGE, &function, sizeof function);
        }
        for (int page = 0; page < 2 * CODE_PAGES; page++) sum += ((int (*)(void))(code + page % CODE_PAGES * PAGE))();
    }
    return sum;
}

int main(void) {
    int file = open("data", O_RDWR | O_CREAT | O_TRUNC, 0600);
    ftruncate(file, (1 + CODE_PAGES) * PAGE);
    struct shared *s = mmap(NULL, (1 + CODE_PAGES) * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&s->mutex, &shared);
    for (int i = 0; i < WORKERS; i++) {
        if (fork() == 0) work(s), _exit(0);
    }
    while (wait(NULL) > 0) {}
    printf("%ld %ld %ld\n", s->counter, s->atomic, run_code(file, (char *)s + PAGE, 7));
}
