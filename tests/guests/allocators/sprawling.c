// Holds one block, and allocates from ever new call stacks until the profiler's memory runs out.
#include <stdlib.h>

static void descend(unsigned long path, int depth) {
    if (depth == 0) {
        free(malloc(8));
    } else if (path & 1) {
        descend(path >> 1, depth - 1);
    } else {
        descend(path >> 1, depth - 1);
    }
}

int main(void) {
    void *held = malloc(100000);
    for (unsigned long path = 0; held; path += 0x9e3779b97f4a7c15) descend(path, 28);
}
