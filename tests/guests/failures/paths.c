/* Each function treats a failed allocation in its own way. The arguments name those to run. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void careful(void) {
    errno = 0;
    char *text = calloc(10, 10);
    if (!text) return (void)printf("calloc: %s\n", errno == ENOMEM ? "ENOMEM" : "no errno");
    char *longer = realloc(text, 5000);
    if (!longer) puts("realloc");
    free(longer ? longer : text);
    void *aligned;
    if (posix_memalign(&aligned, 64, 100) == ENOMEM) puts("posix_memalign");
    else free(aligned);
}

static void leaky(void) {
    char *name = malloc(333);
    if (!name) return;
    char *value = malloc(20);
    if (!value) return;
    free(value);
    free(name);
}

static void unchecked(void) {
    char *text = malloc(30);
    text[0] = 0;
    free(text);
}

static void spinning(void) {
    char *volatile text = malloc(40);
    while (!text) continue;
    free(text);
}

static void locking(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    char *text = malloc(50);
    if (text) pthread_mutex_unlock(&lock);
    pthread_mutex_lock(&lock);
    free(text);
}

static void sleeping(void) {
    char *text = malloc(50);
    while (!text) sleep(1);
    free(text);
}

static void twice(void) {
    char *first = malloc(60);
    char *second = malloc(70);
    if (!second) free(first);
    free(second);
    free(first);
}

static void *xmalloc(size_t size) {
    void *block = malloc(size);
    if (!block) exit(3);
    return block;
}

static void fatal(void) {
    char *text = xmalloc(80);
    char *other = malloc(90);
    if (!other) abort();
    free(other);
    free(text);
}

/* It leaks in the clean run too. */
static void sloppy(void) {
    for (int i = 0; i < 5; i++) malloc(100);
}

static void reader(void) {
    char line[20] = "";
    read(0, line, sizeof line - 1);
    char *copy = strdup(line);
    if (strcmp(line, "input\n")) *(volatile char *)0 = 0;
    free(copy);
}

#define RUN(name) if (!strcmp(argv[i], #name)) name()

int main(int argc, char **argv) {
    setvbuf(stdout, 0, _IONBF, 0);
    for (int i = 1; i < argc; i++) {
        RUN(careful); RUN(leaky); RUN(unchecked); RUN(spinning); RUN(locking);
        RUN(sleeping); RUN(twice); RUN(fatal); RUN(sloppy); RUN(reader);
    }
    puts("done");
    return 7;
}
