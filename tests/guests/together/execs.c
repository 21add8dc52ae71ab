/* The tree peaks while a child is alive that then runs another program. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void *kept;

int main(void) {
    kept = malloc(100000);
    if (fork() == 0) {
        kept = malloc(700000);
        execl("/bin/true", "true", (char *)0);
    }
    wait(0);
}
