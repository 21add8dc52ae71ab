#include "check.h"
#include <pty.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/timerfd.h>

static char buffer[300000];
static int ends[2];

static void pipes(void) {
    pipe2(ends, O_NONBLOCK);
    SHOW(read(ends[0], buffer, 1));
    SHOW(write(ends[1], buffer, sizeof buffer));
    SHOW(write(ends[1], buffer, 1));
    SHOW(events_of(ends[0]) * 100 + events_of(ends[1]));
    SHOW(lseek(ends[0], 0, SEEK_SET));
    SHOW((close(ends[1]), events_of(ends[0])));
    SHOW(read(ends[0], buffer, sizeof buffer) + read(ends[0], buffer, 1));
    pipe(ends);
    pid_t child = SPAWN(_exit(write(ends[1], buffer, sizeof buffer) == sizeof buffer));
    long total = 0;
    close(ends[1]);
    for (long count; (count = read(ends[0], buffer, 7000)) > 0;) total += count;
    SHOW(total + reap(child));
    SHOW(IN_CHILD(signal(SIGPIPE, SIG_DFL); pipe(ends); close(ends[0]); write(ends[1], "x", 1)));
    mkfifo("fifo", 0600);
    SHOW(open("fifo", O_WRONLY | O_NONBLOCK));
    child = SPAWN(write(open("fifo", O_WRONLY), "named", 5));
    SHOW(read(open("fifo", O_RDONLY), buffer, 99) + reap(child) + unlink("fifo"));
}

static int next_events(int epoll, int timeout) {
    struct epoll_event event = { 0 };
    epoll_wait(epoll, &event, 1, timeout);
    return event.events + 1000 * event.data.u64;
}

static void readiness(void) {
    int epoll = epoll_create1(0);
    pipe(ends);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(ends[0], &set);
    long began = now_ms();
    SHOW(select(ends[0] + 1, &set, NULL, NULL, &(struct timeval){ 0, 30000 }) + FD_ISSET(ends[0], &set));
    SHOW(now_ms() - began >= 30);
    FD_SET(60, &set);
    SHOW(select(61, &set, NULL, NULL, NULL));
    SHOW(events_of(60));
    unsigned modes[] = { 0, EPOLLET, EPOLLONESHOT };
    for (int i = 0; i < 3; i++) {
        SHOW(epoll_ctl(epoll, i ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, ends[0], &(struct epoll_event){ EPOLLIN | modes[i], { .u64 = 7 } }));
        pid_t child = SPAWN(usleep(5000); write(ends[1], "ab", 2));
        SHOW(next_events(epoll, -1) + reap(child));
        SHOW(next_events(epoll, 5));
        SHOW((write(ends[1], "c", 1), events_of(epoll) + next_events(epoll, 0)));
        read(ends[0], buffer, 9);
    }
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){ EPOLLIN }));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_DEL, ends[1], NULL));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, open("/dev/null", O_RDONLY), &(struct epoll_event){ EPOLLIN }));

    struct epoll_event exclusive = { EPOLLIN | EPOLLEXCLUSIVE };
    SHOW(epoll_ctl(epoll, EPOLL_CTL_MOD, ends[0], &exclusive));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, epoll_create1(0), &exclusive));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &(struct epoll_event){ EPOLLEXCLUSIVE | EPOLLONESHOT }));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &exclusive));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_MOD, ends[1], &(struct epoll_event){ EPOLLIN }));
    SHOW(syncfs(ends[0]));

    eventfd_t count;
    int event = eventfd(2, EFD_NONBLOCK | EFD_SEMAPHORE), timer = timerfd_create(CLOCK_MONOTONIC, 0);
    SHOW(eventfd_read(event, &count) + eventfd_read(event, &count) + count);
    SHOW(eventfd_read(event, &count));
    /* It polls writable, but has no room for this much until it is read. */
    int nearly_full = eventfd(5, 0);
    pid_t adder = SPAWN(SHOW(eventfd_write(nearly_full, -3)));
    usleep(20000);
    eventfd_read(nearly_full, &count);
    SHOW(reap(adder) + count);
    timerfd_settime(timer, 0, &(struct itimerspec){ { 0, 2000000 }, { 0, 20000000 } }, NULL);
    epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &(struct epoll_event){ EPOLLIN, { .u64 = 8 } });
    SHOW(next_events(epoll, -1));
    SHOW((usleep(10000), read(timer, &count, 8), count > 4));
    SHOW((close(timer), next_events(epoll, 10)));
}

static void locks(void) {
    int fd = open("locked", O_RDWR | O_CREAT, 0600), again = open("locked", O_RDWR);
    struct flock first = { F_WRLCK, SEEK_SET, 10, 10 }, whole = { F_RDLCK };
    SHOW(flock(fd, LOCK_EX) + 2 * flock(fd, LOCK_EX));
    SHOW(flock(again, LOCK_SH | LOCK_NB));
    SHOW(fcntl(fd, F_SETLK, &first) + fcntl(again, F_SETLK, &first));
    SHOW(IN_CHILD(SHOW(fcntl(fd, F_SETLK, &whole)); fcntl(fd, F_GETLK, &whole); SHOW(whole.l_start + (whole.l_pid == getppid()))));
    pid_t child = SPAWN(_exit(fcntl(fd, F_SETLKW, &whole) + flock(again, LOCK_SH)));
    SHOW((usleep(10000), waitpid(child, NULL, WNOHANG)));
    SHOW((close(dup(again)), flock(fd, LOCK_UN), reap(child)));
    SHOW(fcntl(fd, F_OFD_SETLK, &first));
    SHOW(fcntl(again, F_OFD_SETLK, &first));
    unlink("locked");
}

/* A terminal may hand a line over in pieces. */
static long read_line(int fd) {
    long length = 0;
    while (read(fd, buffer + length, 1) == 1 && buffer[length++] != '\n') {}
    return length;
}

static void terminals(void) {
    int master, slave;
    struct termios modes;
    struct winsize size = { 24, 99 };
    SHOW(openpty(&master, &slave, NULL, NULL, &size));
    SHOW((size.ws_col = 0, ioctl(slave, TIOCGWINSZ, &size), size.ws_col));
    SHOW(strncmp(ttyname(slave), "/dev/pts/", 9));
    tcgetattr(slave, &modes);
    printf("%o %o %o %o %d\n", modes.c_iflag, modes.c_oflag, modes.c_cflag, modes.c_lflag, modes.c_cc[VINTR]);
    modes.c_lflag &= ~ECHO;
    SHOW(tcsetattr(slave, TCSANOW, &modes));
    SHOW((write(master, "ab\177c\n", 5), read(slave, buffer, 99)));
    SHOW((write(slave, "x\n", 2), read_line(master)));
}

int main(void) {
    pipes();
    readiness();
    locks();
    terminals();
}
