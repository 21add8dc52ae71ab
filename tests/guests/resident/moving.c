/* Its peak falls within realloc, which has copied a block and has not yet returned it. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define MIB (1 << 20)

int main(void) {
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    char *small = memset(malloc(8 * MIB), 1, 8 * MIB);
    char *fence = malloc(MIB);
    char *large = realloc(small, 32 * MIB);
    free(fence);
    /* This one moves by mremap. */
    free(realloc(large, 256 * MIB));
}
