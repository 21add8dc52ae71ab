/* One block in twenty outlives the rest, so no allocator can give a page back. Then larger blocks make the peak. */
#include <stdlib.h>
#include <string.h>

#define BLOCKS 60000
#define SIZE 160

void *blocks[BLOCKS], *result;

static void *session(void) { return memset(malloc(SIZE), 1, SIZE); }
static void *request(void) { return memset(malloc(SIZE), 1, SIZE); }

int main(void) {
    for (int i = 0; i < BLOCKS; i++) blocks[i] = i % 20 ? request() : session();
    for (int i = 0; i < BLOCKS; i++)
        if (i % 20) free(blocks[i]);
    result = memset(malloc(4 << 20), 1, 4 << 20);
}
