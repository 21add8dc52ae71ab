/* Other threads are within malloc or free most of the time, and so hold their arenas' locks as the peak comes and as
   the process ends. The main thread's heap has a hole of 4 MB. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOCKS 100

void *blocks[BLOCKS + 1], *result;

static void *churn(void *unused) {
    for (;;) free(malloc(2000));
}

int main(void) {
    pthread_t thread;
    for (int i = 0; i < 4; i++) pthread_create(&thread, 0, churn, 0);
    for (int i = 0; i <= BLOCKS; i++) blocks[i] = memset(malloc(40000), 1, 40000);
    for (int i = 0; i < BLOCKS; i++) free(blocks[i]);
    result = memset(malloc(8 << 20), 1, 8 << 20);
    free(result);
    _exit(0);
}
