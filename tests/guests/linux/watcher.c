/* Waits until a file is created in the directory that it is given. */
#include "check.h"
#include <sys/inotify.h>

int main(int argc, char **argv) {
    char record[4096] __attribute__((aligned(8)));
    int watcher = inotify_init();
    inotify_add_watch(watcher, argv[1], IN_CREATE);
    dprintf(1, "watching\n");
    read(watcher, record, sizeof record);
    dprintf(1, "created %s\n", ((struct inotify_event *)record)->name);
}
