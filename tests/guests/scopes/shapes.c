/* Each function named test_* has a peak of its own that a stack cut short, or read naively, would get wrong. */
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define REAL __attribute__((noipa))
#define INLINED static inline __attribute__((always_inline))

void *volatile kept;
volatile int sink;
static jmp_buf escape;
static pthread_barrier_t both_hold;

REAL void hold(size_t size) { void *volatile block = malloc(size); free(block); sink++; }
REAL void hold_other(size_t size) { hold(size); sink++; }
REAL void descend(int depth, size_t size) { if (depth) descend(depth - 1, size); else hold(size); sink++; }
REAL void leave(size_t size) { hold(size); longjmp(escape, 1); }

REAL void test_plain(void) { hold(1000); hold(300); kept = malloc(70); sink++; }
REAL void test_nothing(void) { sink++; }
REAL void test_never_called(void) { hold(1); }

/* These two share every frame that a profile keeps. */
REAL void test_deep(void) { descend(2000, 2000); sink++; }
REAL void test_deep_too(void) { descend(2000, 2100); sink++; }

REAL void test_recursive(int depth) {
    void *volatile block = malloc(100);
    if (depth) test_recursive(depth - 1);
    free(block);
}

REAL void test_inner(void) { hold(400); sink++; }
REAL void test_outer(void) { void *volatile block = malloc(4000); test_inner(); free(block); }

/* With optimisation, these end in jumps. Those that are no tests are called from the same place after them. */
REAL void test_tail(void) { hold(5000); }
REAL void test_tail_to_test(void) { test_tail(); }
REAL void not_a_test(void) { hold(900000); }
REAL void test_escapes(void) { leave(5100); }
REAL void *test_tail_to_malloc(void) { return malloc(5200); }

INLINED void test_inlined(void) { hold(6000); sink++; }
INLINED void test_inlined_tail(void) { hold_other(6100); }
REAL void inliner(int which) {
    hold(800000);
    test_inlined();
    if (which) test_inlined_tail(); else hold(700000);
}

/* A block belongs to whoever resized it last. */
REAL void test_grows(void) { kept = realloc(kept, 7000); sink++; }
REAL void test_takes_over(void) { kept = realloc(kept, 7100); free(kept); sink++; }

static void *work(void *size) {
    void *volatile block = malloc((size_t)size);
    pthread_barrier_wait(&both_hold);
    free(block);
    return NULL;
}
static void *start_and_join(void *(*function)(void *), size_t size) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, (void *)size);
    pthread_join(thread, NULL);
    return NULL;
}
static void *delegate(void *size) { return start_and_join(work, (size_t)size); }
REAL void *test_starts_thread(void *unused) { start_and_join(work, 80000); sink++; return NULL; }
REAL void *test_starts_two(void *unused) { start_and_join(delegate, 90000); sink++; return NULL; }

static void *nothing(void *unused) { return NULL; }
/* glibc keeps the stacks of finished threads, each with a block. With enough of them, no test allocates one. */
static void warm_up_threads(void) {
    pthread_attr_t small; /* It keeps only 40 MiB of them. */
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 20);
    pthread_setattr_default_np(&small);
    pthread_t threads[8];
    for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, nothing, NULL);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}

static void on_signal(int number) { hold(11000); }
REAL void test_signal(void) { raise(SIGUSR1); sink++; }

REAL void test_forks(void) {
    void *volatile block = malloc(12000);
    if (fork() == 0) { hold(500); _exit(0); }
    wait(NULL);
    free(block);
}

REAL void run(void (*function)(void)) {
    if (!setjmp(escape)) function();
    sink++;
}

int main(int argc, char **argv) {
    if (argc > 1) { test_forks(); return 0; }
    void (*functions[])(void) = {test_plain, test_nothing, test_deep,    test_deep_too, test_outer, test_tail_to_test,
                                 not_a_test, test_escapes, not_a_test};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) run(functions[i]);
    test_recursive(29);
    free(test_tail_to_malloc());
    inliner(1);
    inliner(0);
    kept = NULL;
    test_grows();
    test_takes_over();
    signal(SIGUSR1, on_signal);
    test_signal();

    warm_up_threads();
    pthread_t first, second;
    pthread_barrier_init(&both_hold, NULL, 2);
    pthread_create(&first, NULL, test_starts_thread, NULL);
    pthread_create(&second, NULL, test_starts_two, NULL);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
}
