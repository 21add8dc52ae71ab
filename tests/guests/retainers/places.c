// Memory is kept from each kind of root, and wasted in both ways. Nothing is freed.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

__thread char *scratch;
char *reserved;
char *copies[10];
pthread_barrier_t filled, never;

__attribute__((noinline)) char *fill(size_t size, int byte) { return memset(malloc(size), byte, size); }

void *work(void *unused) {
    char *volatile job = fill(300000, 1);
    scratch = fill(200000, 2);
    pthread_barrier_wait(&filled);
    pthread_barrier_wait(&never);
    return job;
}

__attribute__((noinline)) void lose(void) { fill(50000, 3); }

int main(void) {
    pthread_t worker;
    lose();
    pthread_barrier_init(&filled, NULL, 2);
    pthread_barrier_init(&never, NULL, 2);
    pthread_create(&worker, NULL, work, NULL);
    pthread_barrier_wait(&filled);
    scratch = fill(100000, 4);
    char **table = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    table[7] = fill(70000, 5);
    for (int index = 0; index < 10; index++) copies[index] = fill(40000, 6);
    reserved = malloc(8000000);
    char *volatile last = fill(5000000, 7);
    return last == NULL;
}
