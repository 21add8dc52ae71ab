// Built twice, as two files that each have a static `init`. ENTRY and BYTES are defined when it is built.
#include <stdlib.h>

static void *init(void) { return malloc(BYTES); }

void *ENTRY(void) { return init(); }
