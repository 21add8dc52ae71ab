/* Stores and loads of several kinds beside a busy counter, a block with three owners, and signals that have handlers. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct owner {
    long id;
    char *text;
} *owner;
char *cursors[4];
struct {
    volatile long busy, level;
    double ratio;
    char name[32];
} state;
static volatile sig_atomic_t handled;

static void on_signal(int number) { handled++; }

static void spin(void)
{
    for (int i = 0; i < 20000; i++)
        state.busy++;
    free(malloc(100));
}

static void raise_level(void) { state.level += 5; }
static long read_level(void) { return state.level; }
static void scale(void) { state.ratio = state.level * 0.5; }
static double squared(void) { return state.ratio * state.ratio; }
static void rename_it(const char *name) { memcpy(state.name, name, strlen(name)); }
static void swap_level(void) { __atomic_exchange_n(&state.level, 99, __ATOMIC_SEQ_CST); }
static void linked(void) {}

int main(void)
{
    char *text = malloc(40);

    owner = malloc(sizeof *owner);
    owner->text = text;
    cursors[2] = text + 8;
    linked();
    spin();
    raise_level();
    spin();
    owner->id = read_level();
    scale();
    owner->id += squared();
    rename_it("a name of twenty-nine letters");
    swap_level();
    signal(SIGUSR1, on_signal);
    signal(SIGALRM, on_signal);
    raise(SIGALRM);
    raise(SIGUSR1);
    raise(SIGUSR1);
    printf("handled %d\n", handled);
}
