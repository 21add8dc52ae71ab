// Makes the one mistake that its argument names, perhaps in a child, whose status it then prints.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

char *global;

static void make_mistake(const char *kind) {
    global = malloc(100);
    if (!strcmp(kind, "definite")) global = NULL;
    if (!strcmp(kind, "possible")) global += 40;
    if (!strcmp(kind, "none") || !strcmp(kind, "double")) free(global);
    if (!strcmp(kind, "double")) free(global);
}

int main(int count, char **arguments) {
    int status;
    if (count > 2 && fork() != 0) {
        wait(&status);
        printf("%d\n", WEXITSTATUS(status));
        return 0;
    }
    make_mistake(arguments[1]);
    return 3;
}
