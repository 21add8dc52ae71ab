/* Holds 1000 B, says so, and then acts as its argument says. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile held;

/* Until the test makes this file. */
static void compute_until(const char *name) {
    while (access(name, F_OK))
        for (volatile int i = 0; i < 100000; i++) {}
}

int main(int argc, char **argv) {
    held = malloc(1000);
    close(creat("started", 0600));
    if (!strcmp(argv[1], "compute")) compute_until("go");
    if (!strcmp(argv[1], "wait")) pause();
    if (!strcmp(argv[1], "exec")) compute_until("go"), execl("/bin/true", "true", NULL);
    if (!strcmp(argv[1], "fork") && !fork()) held = malloc(50000), compute_until("go");
    if (!strcmp(argv[1], "count")) for (volatile long i = atol(argv[2]); i--;) if (i % 100000 == 0) free(malloc(i % 7777));
    if (!strcmp(argv[1], "touch")) for (;;) memset(held = malloc(1 << 20), 1, 1 << 20);
    if (!strcmp(argv[1], "blocks")) for (;;) held = malloc(1);
    wait(NULL);
    free(held);
}
