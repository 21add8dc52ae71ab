/* A suite of small tests, each of which builds and frees a search tree. The benchmark writes the two headers. */
#include <stdlib.h>

struct node {
    struct node *left, *right;
    unsigned key;
};

static struct node *insert(struct node *tree, unsigned key) {
    if (!tree) {
        tree = calloc(1, sizeof *tree);
        tree->key = key;
    } else if (key < tree->key) {
        tree->left = insert(tree->left, key);
    } else {
        tree->right = insert(tree->right, key);
    }
    return tree;
}

static void release(struct node *tree) {
    if (!tree) return;
    release(tree->left);
    release(tree->right);
    free(tree);
}

static void work(unsigned key) {
    struct node *tree = NULL;
    for (int i = 0; i < 300; i++) tree = insert(tree, key = key * 1664525 + 1013904223);
    release(tree);
}

#include "tests.h"

int main(void) {
#include "calls.h"
}
