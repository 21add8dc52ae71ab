/* Callers with frames of one size recurse deeply in turn, so only the outermost frames tell their stacks apart. */
#include <setjmp.h>
#include <stdlib.h>

static jmp_buf escape;
static long levels;

static void descend(long left, int escapes) {
    void *cell = malloc(8);
    if (left > 1) descend(left - 1, escapes);
    else if (escapes) longjmp(escape, 1);
    free(cell);
}

void test_first(int escapes) { descend(levels, escapes); }
void test_second(int escapes) { descend(levels, escapes); }
void test_escapes(int escapes) { descend(levels, escapes); }
void test_after(int escapes) { descend(levels, escapes); }

int main(int count, char **words) {
    levels = atol(words[1]);
    test_first(0);
    test_second(0);
    if (!setjmp(escape)) test_escapes(1);
    test_after(0);
}
