/* As in Lua, the handle points into one block, and reaches the objects through a later struct of that block. */
#include "decoys.h"

struct shared { long counters[9]; struct node *objects; };
struct thread { struct shared *shared; long depth[6]; };
struct machine { long extra[2]; struct thread first; struct shared shared; };

MAKER(make)

APART struct thread *start(void) {
    struct machine *machine = calloc(1, sizeof *machine);
    machine->first.shared = &machine->shared;
    machine->shared.objects = make(1000);
    return &machine->first;
}

APART void work(struct thread *state) {
    struct node *volatile cursor = state->shared->objects;
    on_stack(cursor, 64);
    peak();
    use(cursor);
}

int main(void) {
    struct thread *volatile state = start();
    work(state);
    use(state);
}
