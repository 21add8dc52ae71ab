/* Each case has one block of 1,000 B that is lost and one of 30,000 B that is not, in a place that misleads a scan. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

enum { LOST = 1000, KEPT = 30000, STACK = 64 << 10, GUARD = 4096 };
void *volatile kept, *volatile sink;

static void lose(void) {
    char *volatile local[40];
    for (int i = 0; i < 40; i++) local[i] = i ? local[0] : malloc(LOST);
}

static char *map(long size) { return mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

/* Far more is freed than a queue of freed blocks would hold, and a pointer to one of them stays. */
static void dangling(void) {
    kept = malloc(KEPT);
    static void *volatile stale;
    free(stale = malloc(LOST));
    for (int i = 0; i < 5000; i++) free(sink = malloc(LOST));
    sink = 0;
    lose();
}

static void *deep_loser(void *unused) {
    volatile char frame[4096];
    frame[0] = 0;
    lose();
    return unused;
}

static void ended_thread(void) {
    pthread_t thread;
    kept = malloc(KEPT);
    pthread_create(&thread, 0, deep_loser, 0);
    usleep(100000);
}

static ucontext_t scheduler, fibers[2];

static void waiting_fiber(void) {
    char *volatile own = malloc(KEPT);
    swapcontext(&fibers[0], &scheduler);
    free(own);
}

static void last_fiber(void) { exit(0); }

static void pooled_fibers(void) {
    sink = malloc(LOST);
    sink = 0;
    char *stacks = map(GUARD + 2 * STACK);
    mprotect(stacks, GUARD, PROT_NONE);
    for (int i = 0; i < 2; i++) {
        getcontext(&fibers[i]);
        fibers[i].uc_stack = (stack_t){.ss_sp = stacks + GUARD + i * STACK, .ss_size = STACK};
        makecontext(&fibers[i], i ? last_fiber : waiting_fiber, 0);
        swapcontext(&scheduler, &fibers[i]);
    }
}

/* The stack that ends the program is a local array, with live data and a waiting call below it. */
static void check_and_exit(void) { exit(0); }
static char *volatile *neighbour;
static void check_neighbour(void) { if (!*neighbour) _exit(1); }

static void wait_below(int uses_signal) {
    char *volatile own = malloc(KEPT);
    neighbour = &own;
    atexit(check_neighbour);
    if (uses_signal) raise(SIGTERM);
    swapcontext(&scheduler, &fibers[0]);
}

static void local_stack(int uses_signal, long size) {
    char stack[STACK];
    stack_t room = {.ss_sp = stack, .ss_size = size};
    sink = malloc(LOST);
    sink = 0;
    sigaltstack(&room, 0);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = (void *)check_and_exit, .sa_flags = SA_ONSTACK}, 0);
    getcontext(&fibers[0]);
    fibers[0].uc_stack = room;
    if (!uses_signal) makecontext(&fibers[0], check_and_exit, 0);
    wait_below(uses_signal);
}

static void *idle(void *unused) { return unused; }

static void reused_stack(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    char *stack = map(GUARD + STACK);
    mprotect(stack, GUARD, PROT_NONE);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack + GUARD, STACK);
    pthread_create(&thread, &attributes, idle, 0);
    pthread_join(thread, 0);
    *(void **)(stack + GUARD) = malloc(KEPT);
    lose();
}

static void arena_header(void) {
    char **arena = (char **)map(2 << 20);
    arena[0] = malloc(KEPT - 64);
    kept = arena + 8;
    VALGRIND_MALLOCLIKE_BLOCK(kept, 64, 0, 1);
    lose();
}

static void *holder(void *unused) {
    char *volatile own = malloc(KEPT);
    usleep(100000);
    kept = own;
    return unused;
}

static void fork_beside_thread(void) {
    pthread_t thread;
    pthread_create(&thread, 0, holder, 0);
    usleep(1000);
    if (fork() == 0) _exit(0);
    wait(0);
    pthread_join(thread, 0);
    lose();
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "dangling")) dangling();
    if (!strcmp(argv[1], "thread")) ended_thread();
    if (!strcmp(argv[1], "fibers")) pooled_fibers();
    if (!strcmp(argv[1], "local-fiber")) local_stack(0, STACK);
    if (!strcmp(argv[1], "tight-fiber")) local_stack(0, 3000);
    if (!strcmp(argv[1], "local-signal")) local_stack(1, STACK);
    if (!strcmp(argv[1], "reused")) reused_stack();
    if (!strcmp(argv[1], "arena")) arena_header();
    if (!strcmp(argv[1], "fork")) fork_beside_thread();
}
