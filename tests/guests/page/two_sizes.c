// One function allocates on two lines, as much as the two arguments say.
#include <stdlib.h>

void *kept[2];

void fill(int first, int second) {
    kept[0] = malloc(first);
    kept[1] = malloc(second);
}

int main(int argc, char **argv) { fill(atoi(argv[1]), atoi(argv[2])); }
