/* One late block keeps glibc from lowering the top of its heap. With an argument it goes, and no trim is needed.
   It prints its resident anonymous KiB. */
#include <stdlib.h>
#include <string.h>

#include "rss.h"

#define ROWS 1000

void *rows[ROWS], *total;

int main(int argc, char **argv) {
    resident_kib();
    for (int i = 0; i < ROWS; i++) rows[i] = memset(malloc(5000), 1, 5000);
    total = malloc(5000);
    for (int i = 0; i < ROWS; i++) free(rows[i]);
    if (argc > 1) free(total);
    printf("%ld\n", resident_kib());
}
