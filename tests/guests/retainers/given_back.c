// Writes the first half of two blocks, and gives all of their pages back: one's before the peak, and one's after it.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, SIZE = 256 * PAGE };

static void use(char *block) {
    memset(block, 1, SIZE / 2);
    madvise(block, SIZE, MADV_DONTNEED);
}

char *early, *late;

int main(void) {
    early = aligned_alloc(PAGE, SIZE);
    use(early);
    late = aligned_alloc(PAGE, SIZE);
    free(malloc(100));
    use(late);
    free(late);
}
