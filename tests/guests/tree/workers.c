// A parent with a table of 40 MiB, and three workers that each add 10 MiB while all are running.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, WORKERS = 3 };

static void *load_table(void) { return memset(malloc(40 * MIB), 1, 40 * MIB); }

static void work(void) {
    char *buffer = memset(malloc(10 * MIB), 1, 10 * MIB);
    sleep(1);
    free(buffer);
}

int main(int argc, char **argv) {
    void *table = load_table();
    size_t room = strlen(argv[0]) + 1;
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork() == 0) {
            // The title is longer than the command, so it runs on into the environment as a server's does.
            snprintf(argv[0], room + 8, "pool: worker %d", worker);
            work();
            _exit(0);
        }
    }
    while (wait(NULL) > 0) {
    }
    free(table);
}
