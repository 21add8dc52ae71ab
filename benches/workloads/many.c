/* Many threads at once, many processes in a row, or many mappings at once. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t all_started;

static void *hold_a_block(void *unused) {
    void *volatile block = malloc(1000);
    pthread_barrier_wait(&all_started);
    return block;
}

static void threads(int count) {
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_barrier_init(&all_started, NULL, count);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, hold_a_block, NULL)) exit(1);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void processes(int count) {
    for (int status; count--;) {
        if (!fork()) _exit(execl("/bin/true", "true", NULL));
        if (wait(&status) < 0 || status) exit(1);
    }
}

/* Alternate protections keep neighbours from merging. */
static void mappings(int count) {
    char **pages = calloc(count, sizeof *pages);
    for (int i = 0; i < count; i++) {
        pages[i] = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *pages[i] = 1;
        if (i % 2) mprotect(pages[i], 4096, PROT_READ);
    }
    for (int i = 0; i < count; i++) munmap(pages[i], 4096);
}

int main(int argc, char **argv) {
    (!strcmp(argv[1], "threads") ? threads : !strcmp(argv[1], "processes") ? processes : mappings)(atoi(argv[2]));
}
