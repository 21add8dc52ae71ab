/* Two named threads allocate by turns, so the profile shows any change in their order. With an argument, it then
   crashes or execs. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int twice(int number);

int exit_status = 3;
__thread long own_rounds;
static char untouched[1 << 16];
static void *blocks[16];
static int next_slot;

static void replace_block(long worker, int round)
{
    int slot = __atomic_fetch_add(&next_slot, 1, __ATOMIC_RELAXED) % 16;
    size_t size = worker == 2 && round == 137 ? 500000 : 100 * worker + round;
    void *block = malloc(size);

    /* The one large block goes at once, so that it alone makes the peak. */
    free(size == 500000 ? block : __atomic_exchange_n(&blocks[slot], block, __ATOMIC_RELAXED));
}

static void *work(void *argument)
{
    long worker = (long)argument;

    pthread_setname_np(pthread_self(), worker == 1 ? "first <&>" : "second");
    for (int round = 0; round < 300; round++) {
        own_rounds += twice(round) >= 0;
        replace_block(worker, round);
    }
    return NULL;
}

static void all_done(void)
{
    puts("done");
}

int main(int argc, char **argv)
{
    pthread_t threads[2];

    for (long i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, (void *)(i + 1));
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    all_done();
    if (argc > 1 && !strcmp(argv[1], "crash"))
        *(volatile int *)16 = 1;
    if (argc > 1 && !strcmp(argv[1], "exec"))
        execl(argv[0], argv[0], NULL);
    return exit_status + untouched[0];
}
