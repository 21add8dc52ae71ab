/* Small process trees, each of which an analysis could misjudge. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MEGABYTE = 1 << 20 };
void *volatile kept, *volatile own;

static void spin(void) {
    for (volatile int i = 0; i < 2000000; i++) {}
}

/* The child takes memory that its parent has written and freed, and never writes to it. */
static void reuse(void) {
    void *blocks[100];
    for (int i = 0; i < 100; i++) blocks[i] = memset(malloc(50000), 1, 50000);
    kept = malloc(1);
    for (int i = 0; i < 100; i++) free(blocks[i]);
    if (fork() == 0) {
        for (int i = 0; i < 100; i++) kept = malloc(50000);
    }
}

/* Only a child that has gone ever touched the shared memory. */
static void shared(void) {
    char *pages = mmap(0, 8 * MEGABYTE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fork() == 0) memset(pages, 1, 8 * MEGABYTE), _exit(0);
    wait(0);
    kept = memset(malloc(MEGABYTE), 1, MEGABYTE);
}

static void bad_free(void) {
    if (fork() == 0) free(kept = malloc(1)), free(kept);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "reuse")) reuse();
    if (!strcmp(argv[1], "shared")) shared();
    if (!strcmp(argv[1], "bad-free")) bad_free();
    /* The parent goes on running while the child, whose `main` held the peak, runs its exit handler. */
    if (!strcmp(argv[1], "slow-exit")) {
        if (fork() == 0) {
            atexit(spin);
            char *volatile table = malloc(MEGABYTE);
            spin();
            return 0;
        }
        spin(), spin(), spin();
    }
    /* Between two lines of input, one child comes and goes, and another stays. */
    if (!strcmp(argv[1], "late")) {
        char byte;
        kept = malloc(MEGABYTE);
        write(1, "ready\n", 6), read(0, &byte, 1);
        if (fork() == 0) free(malloc(7)), _exit(0);
        wait(0);
        if (fork() == 0) own = malloc(5000), write(1, "grown\n", 6), read(0, &byte, 1);
    }
    wait(0);
}
