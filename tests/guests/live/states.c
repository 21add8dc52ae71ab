/* Holds 12,345 B, says "ready", and then computes, sleeps, reads, writes or forks, as its argument says. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void *held;
static char buffer[3 << 20];

static void say_ready(void)
{
    write(1, "ready\n", 6);
}

static void hold_in_child(void)
{
    held = malloc(1000);
}

int main(int argc, char **argv)
{
    held = malloc(12345);
    if (!strcmp(argv[1], "fork")) {
        if (fork() > 0)
            return wait(NULL) < 0;
        hold_in_child();
    }
    say_ready();
    if (!strcmp(argv[1], "compute"))
        for (volatile long count = 0;; count++) {}
    if (!strcmp(argv[1], "sleep"))
        for (;;)
            sleep(1000);
    if (!strcmp(argv[1], "write"))
        return write(1, buffer, sizeof buffer) != sizeof buffer;
    fprintf(stderr, "read %zd\n", read(0, buffer, sizeof buffer));
    free(held);
}
