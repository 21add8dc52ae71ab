/* Holds 1000 B, and then acts as its argument says. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile held;

/* Computes until the test makes a file called "go". */
static void compute_until_told(void) {
    while (access("go", F_OK))
        for (volatile int i = 0; i < 100000; i++) {}
}

static void count_down(long steps) {
    for (volatile long i = steps; i--;)
        if (i % 100000 == 0) free(malloc(i % 7777));
}

/* Prints far more than a pipe holds, so that the reader sets the pace. */
static void print_lines(void) {
    static char line[4096];
    memset(line, 'x', sizeof line - 1);
    line[sizeof line - 1] = '\n';
    for (int i = 0; i < 5000; i++) {
        free(malloc(i * 31 % 7777));
        write(STDOUT_FILENO, line, sizeof line);
    }
}

int main(int argc, char **argv) {
    const char *action = argv[1];
    held = malloc(1000);
    if (!strcmp(action, "compute")) compute_until_told();
    if (!strcmp(action, "wait")) pause();
    if (!strcmp(action, "exec")) {
        compute_until_told();
        execl("/bin/true", "true", NULL);
    }
    if (!strcmp(action, "fork") && !fork()) {
        held = malloc(50000);
        compute_until_told();
    }
    if (!strcmp(action, "count")) count_down(atol(argv[2]));
    if (!strcmp(action, "print")) print_lines();
    if (!strcmp(action, "touch"))
        for (;;) memset(held = malloc(1 << 20), 1, 1 << 20);
    if (!strcmp(action, "blocks"))
        for (;;) held = malloc(1);
    wait(NULL);
    free(held);
}
