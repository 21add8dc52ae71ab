// `scattered` holds 16 B on each of as many call stacks as the argument says, and `single` holds 1,000 B on one.
#include <stdlib.h>

static void descend(int path, int levels);

static void *scattered(void) { return malloc(16); }
static void *single(void) { return malloc(1000); }

#define TURN(name) \
    static void name(int path, int levels) { descend(path, levels); }
TURN(north) TURN(south) TURN(east) TURN(west)

static void descend(int path, int levels) {
    static void (*const turns[])(int, int) = {north, south, east, west};
    if (levels == 0) scattered();
    else turns[path % 4](path / 4, levels - 1);
}

int main(int argc, char **argv) {
    for (int path = 0; path < atoi(argv[1]); path++) descend(path, 9);
    single();
}
