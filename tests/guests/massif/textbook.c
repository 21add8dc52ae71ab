/* Ten blocks of 1000 B, then 2000, 4000 and 4000 B, then the ten freed. */
#include <stdlib.h>

int main(void) {
    void *small[10];
    for (int i = 0; i < 10; i++) small[i] = malloc(1000);
    malloc(2000);
    malloc(4000);
    malloc(4000);
    for (int i = 0; i < 10; i++) free(small[i]);
    return 0;
}
