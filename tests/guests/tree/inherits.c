// Blocks that a parent and its child hold in turn. Each step's comment has the tree's heap after it.
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc > 1) {
        // This is the child after its exec, which has dropped all that it inherited.
        return malloc(atoi(argv[1])) == NULL; // 100 + 5,000
    }
    char *dropped = malloc(1000);
    char *resized = malloc(100); // 1,100
    if (fork() == 0) {
        sleep(1);
        resized = realloc(resized, 300); // 1,400: the parent still has the old block.
        free(dropped);                   // 400
        execl(argv[0], argv[0], "5000", NULL);
    }
    free(dropped); // 1,100: the child still has it.
    wait(NULL);    // 100
    return resized == NULL;
}
