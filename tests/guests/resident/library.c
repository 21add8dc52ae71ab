/* A library with static data of its own, for parts.c. */
#include <string.h>

static char table[2 << 20];

char *fill_library_table(void) { return memset(table, 1, sizeof table); }
