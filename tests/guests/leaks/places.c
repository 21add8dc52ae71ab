/* Loses a block in each kind of place whose suppression Valgrind writes in its own way. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

static void *volatile sink;
static char room[4096];

static void lose(long size) { sink = malloc(size), sink = 0; }
__attribute__((constructor)) static void before_main(void) { lose(11); }
static void after_main(void) { lose(12); }
static void *in_thread(void *unused) { lose(13), pause(); return unused; }
static void announce(void) { VALGRIND_MALLOCLIKE_BLOCK(room + 64, 14, 0, 0); }
static void chain(void) { *(void **)(sink = malloc(16)) = calloc(1, 500), sink = 0; }

int main(void) {
    pthread_t thread;
    atexit(after_main);
    pthread_create(&thread, 0, in_thread, 0);
    usleep(200000);
    announce();
    chain();
}
