/* Eight rounds of 100,000 blocks of 4096 B and their table. With an argument, it sleeps twice a round. */
#include <stdlib.h>
#include <unistd.h>

enum { BLOCKS = 100000 };

int main(int argc, char **argv) {
    for (int round = 0; round < 8; round++) {
        void **table = malloc(BLOCKS * sizeof *table);
        for (int i = 0; i < BLOCKS; i++) table[i] = malloc(4096);
        if (argc > 1) sleep(1);
        for (int i = 0; i < BLOCKS; i++) free(table[i]);
        free(table);
        if (argc > 1) sleep(1);
    }
    return 0;
}
