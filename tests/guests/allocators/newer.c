// An allocator with jemalloc's prefix, and with entry points that no release has yet.
#include <stdio.h>
#include <stdlib.h>

static char arena[1 << 20], *next = arena;

static void *take(size_t size) { return (next += size) - size; }
void *je_malloc(size_t size) { return take(size); }
void je_free(void *block) {}
void *je_malloc_with_usize(size_t size, size_t *usable) { return take(*usable = size); }
void *je_malloc_forwarding(size_t size) { return je_malloc(size); }
void *je_malloc_hinted(int hint, size_t size) { return take(size); }
void je_free_hinted(void *block, int hint) {}
void *je_malloc_uncalled(size_t size) { return take(size); }
void *je_malloc_default(size_t size) { return take(size); }
// Link-time optimisation leaves these: the fast path is in the caller, and only the slow one is a call.
void *zmalloc(size_t size) { return size < 100 ? take(size) : je_malloc_default(size); }
void *zmalloc_usable(size_t size, size_t *usable) { return take(*usable = 128); }
void *make_node(size_t size) { return size < 100 ? take(size) : je_malloc_default(size); }

int main(int count, char **arguments) {
    size_t usable;
    je_malloc_with_usize(3000, &usable);
    void *block = je_malloc_forwarding(4000);
    zmalloc(50);
    zmalloc(950);
    zmalloc_usable(100, &usable);
    if (count > 2) {
        make_node(500);
    } else if (count > 1) {
        je_malloc_hinted(0, 5000);
        je_free_hinted(block, 0);
    }
    je_free(je_malloc(1));
}
