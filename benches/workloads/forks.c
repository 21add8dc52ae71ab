/* A large heap and many short-lived children, each of which outlives one of its parent's blocks. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCKS = 1000000, FORKS = 100 };
static void *blocks[BLOCKS];

int main(void) {
    for (int i = 0; i < BLOCKS; i++) blocks[i] = calloc(1, 64);
    for (int i = 0; i < FORKS; i++) {
        if (fork() == 0) execl("/bin/true", "true", (char *)0);
        free(blocks[i]);
        wait(0);
    }
}
