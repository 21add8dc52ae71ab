/* Frees enough pages for the host to get them back, in runs that begin and end inside 16 KiB host pages. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { PAGE = 4096, PAGES = 24000 };

int main(void) {
    char *pages = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int wrong = 0;
    for (int i = 0; i < PAGES; i++) pages[i * PAGE] = 1;
    for (int i = 0; i + 11 <= PAGES; i += 11) madvise(pages + (i + 1) * PAGE, 10 * PAGE, MADV_DONTNEED);
    for (int i = 0; i < PAGES / 11 * 11; i++) {
        pages[i * PAGE + 1] = 1;
        wrong += pages[i * PAGE] != (i % 11 == 0);
    }
    free(malloc(100));
    puts(wrong ? "stale" : "zero");
}
