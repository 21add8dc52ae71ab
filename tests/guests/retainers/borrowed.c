// Pointers that do not own their blocks come before those that do.
#include <stdlib.h>

struct state {
    char *stack;
};

const char *token;
char *volatile kept;

__attribute__((noinline)) void run(char *cursor) {
    char *volatile text = malloc(50000);
    token = text;
    free(kept = malloc(1));
}

int main(void) {
    // As in Lua, the state lies after a word of the user's own.
    struct state *volatile state = (struct state *)((char *)calloc(1, 64) + 24);
    state->stack = malloc(100000);
    run(state->stack + 40);
}
