/* Three workers inherit a table of 40 MiB, and each fills 10 MiB of its own. With an argument, each also writes to
   4 MiB of the table, and to all of 8 MiB of shared memory. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)

static void *shared_table(void) { return memset(malloc(40 * MIB), 1, 40 * MIB); }
static void *map_board(void) { return mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }
static void update(char *table) { memset(table, 2, 4 * MIB); }
static void post(char *board) { memset(board, 3, 8 * MIB); }

static void work(void) {
    char *volatile own = memset(malloc(10 * MIB), 1, 10 * MIB);
    sleep(1);
    free(own);
}

int main(int argc, char **argv) {
    char *table = shared_table();
    char *board = argc > 1 ? map_board() : NULL;
    for (int i = 0; i < 3; i++) {
        if (fork() == 0) {
            if (board) {
                /* The parent lets go of the table meanwhile, so the last worker to write to it needs no copy. */
                sleep(1);
                update(table);
                post(board);
            }
            work();
            _exit(0);
        }
    }
    /* The workers still hold the table. */
    free(table);
    while (wait(NULL) > 0) continue;
}
