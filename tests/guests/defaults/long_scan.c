// Ends soon, but leaves a heap that takes long to scan: many announced blocks that each cover the same pointers.
#include <stdio.h>
#include <stdlib.h>
#include <valgrind/valgrind.h>

enum { WORDS = 4000000, BLOCKS = 100000 };
void **words;

int main(int count, char **arguments) {
    words = malloc(WORDS * sizeof *words);
    for (long index = 0; index < WORDS; index++) words[index] = &words[index * 7919 % WORDS];
    for (long index = 0; index < BLOCKS; index++) VALGRIND_MALLOCLIKE_BLOCK(words + index, WORDS * 4 + index, 0, 0);
    puts("ending");
}
