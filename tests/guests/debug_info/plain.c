/* Allocates in a static function, and may load a library. The exit status says whether any SIGCHLD came. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile kept;
static volatile sig_atomic_t signals;

static void on_child(int number) { signals++; }
static void fill_table(void) { kept = malloc(SIZE); }

int main(int count, char **arguments) {
    signal(SIGCHLD, on_child);
    fill_table();
    if (count > 1 && !dlopen(arguments[1], RTLD_NOW))
        return 99;
    usleep(1000);
    free(kept);
    return signals;
}
