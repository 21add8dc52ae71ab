/* Paths of several names, with a link, a file or nothing at each place on them. */
#include "check.h"
#include <sys/inotify.h>

static void try_all(const char *path) {
    struct stat status;
    char target[100];
    TEXT(path);
    SHOW(stat(path, &status) ?: status.st_mode >> 12);
    SHOW(lstat(path, &status) ?: status.st_mode >> 12);
    SHOW(access(path, R_OK));
    SHOW(readlink(path, target, sizeof target));
    SHOW(open(path, O_RDONLY) < 0 ? -1 : 0);
    SHOW(open(path, O_WRONLY | O_CREAT | O_EXCL, 0600) < 0 ? -1 : unlink(path));
    SHOW(mkdir(path, 0700) ?: rmdir(path));
    SHOW(symlink("x", path) ?: unlink(path));
    SHOW(link("a/b/file", path) ?: unlink(path));
    SHOW(mkfifo(path, 0600) ?: unlink(path));
}

int main(void) {
    mkdir("a", 0700);
    mkdir("a/b", 0700);
    close(creat("a/b/file", 0600));
    symlink("b", "a/link");
    symlink("nowhere", "a/dangling");
    symlink("/proc/self", "a/b/self");
    const char *paths[] = { "a/b", "a/./b/", "a/b/file", "a/b/new", "a/missing/new", "a/b/file/new", "a/link",
        "a/link/file", "a/dangling", "a/dangling/new", "a/missing/../b" };
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) try_all(paths[i]);

    /* A link into /proc must lead to the guest's own. */
    char text[32] = "";
    read(open("a/b/self/stat", O_RDONLY), text, sizeof text - 1);
    SHOW(atoi(text) == getpid());

    /* Looking a directory up is not opening it. */
    int watcher = inotify_init1(IN_NONBLOCK);
    inotify_add_watch(watcher, "a/b", IN_ALL_EVENTS);
    SHOW(access("a/b", R_OK) + access("a/b/file", R_OK) + events_of(watcher));

    unlink("a/b/self"), unlink("a/b/file"), unlink("a/link"), unlink("a/dangling");
    SHOW(rmdir("a/b") + rmdir("a"));
}
