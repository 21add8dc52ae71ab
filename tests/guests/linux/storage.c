/* Seals, holes, and what is known of a file through its descriptor alone. */
#include "check.h"
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#define MIB (1 << 20)
static char text[4200];

static struct stat status(int fd) {
    struct stat info;
    fstat(fd, &info);
    return info;
}

static const char *link_of(int fd) {
    static char path[40];
    sprintf(path, "/proc/self/fd/%d", fd);
    return path;
}

static const char *last_name(int fd) {
    text[readlink(link_of(fd), text, sizeof text - 1)] = 0;
    return strrchr(text, '/');
}

static int sealed(int seals) {
    int fd = memfd_create("sealed", MFD_ALLOW_SEALING);
    write(fd, "0123456789", 10);
    fcntl(fd, F_ADD_SEALS, seals);
    return fd;
}

static char *map(int fd, int protection, int flags) { return mmap(NULL, 4096, protection, flags, fd, 0); }

static void seals(void) {
    SHOW(fcntl(memfd_create("plain", 0), F_GET_SEALS));
    SHOW(fcntl(memfd_create("plain", 0), F_ADD_SEALS, F_SEAL_GROW));
    SHOW(fcntl(sealed(0), F_ADD_SEALS, 0x1000));
    memset(text, 'n', 250);
    SHOW(memfd_create(text, 0));
    int kinds[] = { F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE, F_SEAL_FUTURE_WRITE, F_SEAL_SEAL };
    for (int i = 0; i < 5; i++) {
        int fd = sealed(kinds[i]), again = open(link_of(fd), O_RDWR);
        SHOW(fcntl(again, F_GET_SEALS));
        SHOW(pwrite(again, "x", 1, 3));
        SHOW(write(fd, "y", 1));
        SHOW(ftruncate(fd, 20));
        SHOW(ftruncate(fd, 5));
        SHOW(fallocate(fd, 0, 0, 100));
        SHOW(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 2));
        SHOW(-(map(fd, PROT_WRITE, MAP_SHARED) == MAP_FAILED));
        SHOW(mprotect(map(fd, PROT_READ, MAP_SHARED), 4096, PROT_WRITE));
        SHOW(map(fd, PROT_READ | PROT_WRITE, MAP_PRIVATE)[4]++);
        SHOW(-(open(link_of(fd), O_RDWR | O_TRUNC) < 0));
        SHOW(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW));
    }
    int fd = sealed(0);
    char *shared = map(fd, PROT_READ | PROT_WRITE, MAP_SHARED);
    SHOW(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
    SHOW(fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE));
    SHOW((shared[0] = '!', pread(fd, text, 1, 0), text[0]));
    SHOW((munmap(shared, 4096), fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE)));
    SHOW(fcntl(open(link_of(fd), O_RDONLY), F_ADD_SEALS, F_SEAL_GROW));
    TEXT(last_name(fd));
}

static void holes(int fd) {
    ftruncate(fd, 8 * MIB);
    SHOW(status(fd).st_blocks);
    SHOW(lseek(fd, 0, SEEK_DATA));
    SHOW(pwrite(fd, "data", 4, 2 * MIB) + status(fd).st_blocks + lseek(fd, 0, SEEK_CUR));
    SHOW(lseek(fd, 0, SEEK_DATA));
    SHOW(lseek(fd, 2 * MIB, SEEK_HOLE));
    SHOW(lseek(fd, 8 * MIB, SEEK_HOLE));
    char *mapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 2 * MIB);
    SHOW(fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, 1));
    SHOW(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 2 * MIB + 1, 2));
    SHOW(mapped[0] + mapped[1] + mapped[3]);
    SHOW(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, MIB, 9 * MIB));
    SHOW(status(fd).st_blocks + status(fd).st_size);
    SHOW(mapped[0]);
    SHOW((mapped[0] = 1, lseek(fd, 0, SEEK_DATA)));
    SHOW((fallocate(fd, 0, 0, 9 * MIB), status(fd).st_blocks >= 9 * MIB / 512));
    SHOW(mapped[0]);
}

static void descriptors(void) {
    int ends[2], fd = creat("first", 0600);
    SHOW(fcntl(fd, F_GET_SEALS) > 1);
    TEXT((rename("first", "second"), last_name(fd)));
    TEXT((link("second", "third"), unlink("second"), last_name(fd)));
    symlink("target", "link");
    SHOW(readlinkat(open("link", O_PATH | O_NOFOLLOW), "", text, sizeof text));
    SHOW(readlinkat(fd, "", text, sizeof text));
    SHOW(unlink("link") + unlink("third"));
    int unnamed = open(".", O_TMPFILE | O_RDWR, 0600);
    SHOW(strtoul(last_name(unnamed) + 2, NULL, 10) == status(unnamed).st_ino);

    struct stat by_name;
    mkfifo("fifo", 0640);
    int fifo = open("fifo", O_RDWR);
    stat("fifo", &by_name);
    SHOW(status(fifo).st_dev == by_name.st_dev && status(fifo).st_mode == by_name.st_mode);
    TEXT(last_name(fifo));
    unlink("fifo");

    int socket_fd = socket(AF_UNIX, SOCK_STREAM, 0);
    pipe(ends);
    SHOW(fchmod(socket_fd, 0640) + status(socket_fd).st_mode);
    SHOW(fchmod(ends[0], 0444) + status(ends[1]).st_mode);
    SHOW(fchown(ends[0], -1, getegid()));
    SHOW(lseek(ends[0], 0, SEEK_DATA));
    SHOW(fallocate(ends[1], 0, 0, 1));
}

static void signal_edges(void) {
    sigset_t set;
    struct epoll_event event = { EPOLLIN | EPOLLET };
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigaddset(&set, SIGUSR2);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, signalfd(-1, &set, 0), &event);
    SHOW((raise(SIGUSR1), epoll_wait(epoll, &event, 1, 0)));
    SHOW(epoll_wait(epoll, &event, 1, 0));
    SHOW((raise(SIGUSR2), epoll_wait(epoll, &event, 1, 0)));
}

int main(void) {
    seals();
    holes(open(".", O_TMPFILE | O_RDWR, 0600));
    holes(memfd_create("holes", 0));
    descriptors();
    signal_edges();
}
