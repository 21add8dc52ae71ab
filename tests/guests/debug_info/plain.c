/* One allocation in a static function. The exit status says whether any SIGCHLD came. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile kept;
static volatile sig_atomic_t signals;

static void on_child(int number) { signals++; }
static void fill_table(void) { kept = malloc(SIZE); }

int main(void) {
    signal(SIGCHLD, on_child);
    fill_table();
    usleep(1000);
    free(kept);
    return signals;
}
