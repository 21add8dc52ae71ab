/* Loads a copy of itself as a library, changes that file as its argument says, and only then allocates. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utime.h>

void *volatile kept;

void allocate_late(void) { kept = malloc(100000); }

int main(int count, char **arguments) {
    void *library = dlopen("./late.so", RTLD_NOW);
    void (*allocate)(void) = dlsym(library, "allocate_late");
    if (strcmp(arguments[1], "touch") == 0) {
        struct utimbuf times = {1000, 1000};
        if (utime("late.so", &times) || utime(arguments[0], &times))
            return 1;
        allocate();
    } else {
        allocate();
        dlclose(library);
        static char other[1 << 20];
        int size = read(open(arguments[1], O_RDONLY), other, sizeof other);
        if (write(open("late.so", O_WRONLY | O_TRUNC), other, size) != size)
            return 1;
    }
    free(malloc(1));
}
