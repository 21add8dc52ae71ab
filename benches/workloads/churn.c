/* Three million malloc/free pairs of mixed sizes, ten calls deep. */
#include <stdlib.h>

__attribute__((noipa)) static void *nested(int depth, size_t size) {
    void *volatile block = depth ? nested(depth - 1, size) : malloc(size);
    return block;
}

int main(void) {
    static void *slots[1024];
    unsigned random = 1;
    for (int i = 0; i < 3000000; i++) {
        random = random * 1664525 + 1013904223;
        free(slots[random >> 22]);
        slots[random >> 22] = nested(9, 16 + (random >> 8) % 500);
    }
}
