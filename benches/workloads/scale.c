/* Jobs whose size is their second argument. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Never written, so all that the host holds for them is the profiler's records. */
static void blocks(long count) {
    while (count--) {
        void *volatile block = malloc(24);
    }
}

struct node {
    struct node *next;
    long values[2];
} *head;

static void list(long count) {
    while (count--) {
        struct node *node = malloc(sizeof *node);
        node->next = head;
        head = node;
    }
}

static struct node *recursion(long depth) {
    struct node *volatile node = malloc(sizeof *node);
    node->next = depth ? recursion(depth - 1) : NULL;
    return node;
}

/* Each bit of the number chooses a function, so stacks are 41 frames deep and share few of their inner ones. */
static void *branch(long number, int bits);
#define BRANCH(name) \
    __attribute__((noipa)) static void *name(long number, int bits) { void *volatile block = branch(number, bits); return block; }
BRANCH(left) BRANCH(right)

__attribute__((noipa)) static void *branch(long number, int bits) {
    void *volatile block = !bits ? malloc(8) : number & 1 ? left(number / 2, bits - 1) : right(number / 2, bits - 1);
    return block;
}

static void branches(long count) {
    while (count--) branch(count, 20);
}

/* The parent keeps a block for each child, so that the profile shows that they all ran. */
static void processes(long count) {
    for (int status; count--;) {
        if (!fork()) _exit(execl("/bin/true", "true", NULL));
        wait(&status);
        void *volatile block = malloc(status ? 0 : 1000);
    }
}

/* Each decimal digit of the number chooses a call site, so every number has a stack of its own. */
__attribute__((noipa)) static void *descend(long number, int digits) {
    void *volatile block;
    if (!digits) return block = malloc(8);
    switch (number % 10) {
#define SITE(digit) case digit: block = descend(number / 10, digits - 1); __asm__ volatile(".fill " #digit ", 1, 0x90"); break;
        SITE(0) SITE(1) SITE(2) SITE(3) SITE(4) SITE(5) SITE(6) SITE(7) SITE(8) SITE(9)
    }
    return block;
}

static void stacks(long count) {
    int digits = snprintf(NULL, 0, "%ld", count - 1);
    for (long number = 0; number < count; number++) descend(number, digits);
}

/* Blocks of 10 MB, with one page in a hundred written. */
static void large(long count) {
    char **all = malloc(count * sizeof *all);
    for (long i = 0; i < count; i++) {
        volatile char *block = all[i] = malloc(10000000);
        for (long at = 0; at < 10000000; at += 409600) block[at] = 1;
    }
    for (long i = 0; i < count; i++) free(all[i]);
}

/* Five instructions or so each. */
static void steps(long millions) {
    while (millions--) {
        for (volatile int i = 0; i < 1000000; i++) {}
        void *volatile block = malloc(100);
    }
}

static void libraries(long count) {
    for (char name[40]; count--;) {
        sprintf(name, "./lib%ld.so", count);
        ((void *(*)(void))dlsym(dlopen(name, RTLD_NOW), "make"))();
    }
}

int main(int argc, char **argv) {
#define JOB(name) if (!strcmp(argv[1], #name)) name(atol(argv[2]));
    JOB(blocks) JOB(list) JOB(recursion) JOB(branches) JOB(processes) JOB(stacks) JOB(large) JOB(steps) JOB(libraries)
}
