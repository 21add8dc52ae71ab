/* Watching files that the program itself changes. */
#include "check.h"
#include <sys/inotify.h>

static int watcher;

static void show_events(int line) {
    static unsigned last_cookie;
    char records[4096] __attribute__((aligned(8)));
    int waiting;
    ioctl(watcher, FIONREAD, &waiting);
    long size = read(watcher, records, sizeof records);
    printf("%d: %d bytes:", line, waiting);
    for (char *at = records; at < records + size;) {
        struct inotify_event *event = (void *)at;
        const char *cookie = !event->cookie ? "" : event->cookie == last_cookie ? " same cookie" : " new cookie";
        printf(" [%d %x %s%s]", event->wd, event->mask, event->len ? event->name : "", cookie);
        last_cookie = event->cookie;
        at += sizeof *event + event->len;
    }
    printf("\n");
    fflush(stdout);
}
#define EVENTS(...) (__VA_ARGS__, show_events(__LINE__))

int main(void) {
    char byte;
    int fd;
    mkdir("watched", 0777);
    watcher = inotify_init1(IN_NONBLOCK);
    SHOW(inotify_init1(1));
    SHOW(inotify_add_watch(watcher, "absent", IN_CREATE));
    SHOW(inotify_add_watch(watcher, "watched", 0));
    SHOW(inotify_add_watch(1, "watched", IN_CREATE));
    SHOW(inotify_add_watch(watcher, "watched", IN_ALL_EVENTS));
    SHOW(inotify_add_watch(watcher, "watched/", IN_CREATE | IN_MASK_CREATE));
    SHOW(read(watcher, &byte, 1));
    EVENTS(fd = open("watched/a", O_RDWR | O_CREAT, 0600));
    SHOW((write(fd, "x", 1), write(fd, "y", 1), events_of(watcher)));
    SHOW(read(watcher, &byte, 1));
    EVENTS(pread(fd, &byte, 1, 0), fchmod(fd, 0640), ftruncate(fd, 1), close(fd));
    SHOW(inotify_add_watch(watcher, "watched/a", IN_ONLYDIR | IN_MODIFY));
    SHOW(inotify_add_watch(watcher, "watched/a", IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF));
    EVENTS(rename("watched/a", "watched/a-name-of-over-16-bytes"));
    EVENTS(unlink("watched/a-name-of-over-16-bytes"));
    EVENTS(mkdir("watched/d", 0777), symlink("d", "watched/l"), rmdir("watched/d"), unlink("watched/l"));
    EVENTS(IN_CHILD(creat("watched/left-open", 0600)));

    SHOW(inotify_add_watch(watcher, "watched", IN_DELETE));
    SHOW(inotify_add_watch(watcher, "watched", IN_CREATE | IN_MASK_ADD));
    EVENTS(close(creat("watched/b", 0600)), unlink("watched/b"));
    SHOW(inotify_add_watch(watcher, "watched/left-open", IN_MODIFY | IN_ONESHOT));
    EVENTS(truncate("watched/left-open", 5), truncate("watched/left-open", 6));
    EVENTS(inotify_rm_watch(watcher, 1));
    SHOW(inotify_rm_watch(watcher, 1));

    SHOW(inotify_add_watch(watcher, "watched", IN_DELETE | IN_DELETE_SELF));
    pid_t child = SPAWN(usleep(5000); unlink("watched/left-open"); rmdir("watched"));
    SHOW(poll(&(struct pollfd){ watcher, POLLIN }, 1, -1));
    EVENTS(reap(child));
}
