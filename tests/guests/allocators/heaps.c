// Destroys one of mimalloc's heaps with its blocks, and deletes another, whose blocks live on.
#include <mimalloc.h>
#include <stdio.h>

int main(void) {
    mi_heap_t *doomed = mi_heap_new(), *merged = mi_heap_new();
    for (int i = 0; i < 100; i++) mi_heap_malloc(doomed, 1000);
    mi_free(mi_heap_malloc(doomed, 70000));
    mi_heap_malloc(merged, 70000);
    mi_heap_t *earlier = mi_heap_set_default(doomed);
    mi_malloc(20000);
    mi_heap_set_default(earlier);
    mi_malloc(30000);
    mi_heap_destroy(doomed);
    mi_heap_delete(merged);
    mi_heap_destroy(mi_heap_new());
    puts("done");
}
