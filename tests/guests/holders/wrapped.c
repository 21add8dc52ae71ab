// Gets its memory through wrappers, as large C programs do. LOAD_BYTES is defined when it is built.
#include <stdlib.h>
#include <string.h>

void *xmalloc(size_t size) { return malloc(size); }
static void *new_block(size_t size) { return xmalloc(size); }
void *palloc0(size_t size) { return memset(new_block(size), 0, size); }

void *load_table(void) { return xmalloc(LOAD_BYTES); }
static void *plan_step(void) { return palloc0(2000000); }
void *plan_query(void) { return plan_step(); }
void *note_name(void) { return malloc(10); }

int main(void) {
    load_table();
    plan_query();
    free(note_name());
    return 0;
}
