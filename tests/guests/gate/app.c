#include <stdlib.h>
#include <string.h>

static void *load_index(void) { return malloc(INDEX_BYTES); }
static void *load_names(void) { return strdup("a name"); }
static void *load_cache(void) { return calloc(100, 1000); }

int main(int argc, char **argv) {
    void *index = load_index(), *names = load_names();
    free(load_cache());
    free(index);
    if (argc > 1 && !strcmp(argv[1], "abort")) abort();
    return argc - 1;
}
