/* A parent and two workers, one of which grows. Each has something for every analysis to find.
 * With an argument, the processes wait for a line of input before and after the growth. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

char *config, *dropped, *cache[8];
static char room[1 << 16];
static long used;

void *take(long size) { return room + (used += size) - size; }

void *filled(long size, int byte) { return memset(malloc(size), byte, size); }

void set_up(void) {
    config = filled(1000000, 1);
    dropped = filled(300000, 2);
    filled(111, 3);
    memset(mmap(0, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 1 << 20);
}

void remember(int count) {
    for (int i = 0; i < count; i++) cache[i] = filled(500000, 10 + i);
}

void lose(void) { filled(2222, 4); }

void scrub(void) {
    volatile char stack[4096];
    for (int i = 0; i < sizeof stack; i++) stack[i] = 0;
}

int main(int argc, char **argv) {
    int orders[2][2], done[2];
    char byte;
    set_up();
    for (int i = 0; i < 10; i++) take(1000);
    pipe(done);
    for (int worker = 0; worker < 2; worker++) {
        pipe(orders[worker]);
        if (fork() == 0) {
            read(orders[worker][0], &byte, 1);
            lose();
            remember(worker ? 4 : 1);
            scrub();
            /* A call to `free` is where the peak is looked for. */
            free(cache[7]);
            write(done[1], "", 1);
            read(orders[worker][0], &byte, 1);
            return 0;
        }
    }
    /* Only the workers hold this one from now on. */
    free(dropped);
    dropped = 0;
    if (argc > 1) write(1, "ready\n", 6), read(0, &byte, 1);
    for (int worker = 0; worker < 2; worker++) write(orders[worker][1], "", 1), read(done[0], &byte, 1);
    if (argc > 1) write(1, "grown\n", 6), read(0, &byte, 1);
    for (int worker = 0; worker < 2; worker++) write(orders[worker][1], "", 1), wait(0);
    scrub();
}
