// With an argument, writes one byte past a block.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **arguments) {
    char *block = calloc(100000, 1);
    memset(block, 'x', 49999);
    char *copy = strdup(block);
    block[99998 + count] = 1;
    free(copy);
    free(block);
    puts("done");
}
