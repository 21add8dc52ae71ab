/* The parts of the generated programs: lists, and ways to leave pointers to them where they own nothing. */
#include <stdint.h>
#include <stdlib.h>

#define APART __attribute__((noipa))

struct node { struct node *next; char data[1000]; };

#define MAKER(name) \
    APART struct node *name(int length) { \
        struct node *first = 0; \
        while (length--) { \
            struct node *added = calloc(1, sizeof *added); \
            added->next = first; \
            first = added; \
        } \
        return first; \
    }

struct node *volatile freed[64];
void *volatile scratch;
volatile union { struct node *node; long number; } cells[64];
volatile uintptr_t numbers[64];

APART struct node *nth(struct node *list, int index) { return index ? nth(list->next, index - 1) : list; }
APART void dangle(int slot) { free(freed[slot] = malloc(sizeof(struct node))); }
APART void in_union(struct node *node, int slot) { cells[slot].number = (long)node; }
APART void in_number(struct node *node, int slot) { numbers[slot] = (uintptr_t)node; }

APART void in_scratch(struct node *node, int slot) {
    if (!scratch) scratch = calloc(64, sizeof node);
    ((struct node **)scratch)[slot] = node;
}

APART void on_stack(struct node *node, int count) {
    struct node *volatile spilled[64];
    for (int i = 0; i < count; i++) spilled[i] = node;
}

APART void use(void *anything) {}

/* Its buffer lies over whatever was spilled. */
APART void peak(void) {
    struct { long used; union { void *align; char text[600]; } room; } buffer;
    use(&buffer);
    void *large = malloc(100000);
    use(large);
    free(large);
    use(&buffer);
}
