/* Stores through a shared mapping, far into the file `data`. With an argument, it then runs for ever. */
#include "figures.h"

int main(int argc, char **argv) {
    strcpy(mmap(NULL, PAGE, RW, MAP_SHARED, open("data", O_RDWR), MIB), "stored");
    while (argc > 1) {}
}
