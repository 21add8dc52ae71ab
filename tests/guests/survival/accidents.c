/* The ways in which a program wrecks itself. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *volatile held;

static int recurse(int depth) {
    if (depth % 1000 == 0) held = malloc(10);
    return recurse(depth + 1) + 1;
}

/* Allocates from a stack of rubbish, and then returns into it. */
static void smash(unsigned seed) {
    unsigned long *frame = __builtin_frame_address(0);
    unsigned long mix[] = {(unsigned long)frame, (unsigned long)smash + 9, -1, 8};
    for (int round = 0; round < 2000; round++) {
        for (int i = 0; i < 40; i++) frame[i] = mix[rand_r(&seed) % 4] + rand_r(&seed) % 64;
        free(malloc(100));
    }
    frame[1] = 8;
}

int main(int argc, char **argv) {
    char room[400] = "";
    held = malloc(1000);
    if (!strcmp(argv[1], "recursion")) recurse(0);
    if (!strcmp(argv[1], "stack")) smash(room[0]);
    if (!strcmp(argv[1], "overflow")) {
        char *first = malloc(16), *second = malloc(16);
        memset(first - 40, 0xff, 100000);
        free(second);
        free(first);
        free(malloc(5000));
        for (;;) *first++ = 1;
    }
    if (!strcmp(argv[1], "forks")) {
        /* Everybody forks until that fails, and then the first ends them all. */
        pid_t first = getpid();
        while (fork() >= 0) {}
        if (getpid() == first) {
            perror("fork");
            kill(0, SIGKILL);
        }
        pause();
    }
}
