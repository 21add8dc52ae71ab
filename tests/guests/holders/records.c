// Loses as many records as its argument says. Only those point to their texts.
#include <stdlib.h>

int main(int argc, char **argv) {
    for (int count = atoi(argv[1]); count > 0; count--) {
        char **volatile record = malloc(100);
        *record = malloc(200);
        record = 0;
    }
}
