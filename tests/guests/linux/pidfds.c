/* Descriptors for processes, and the rarer flags of clone. */
#include "check.h"
#include <linux/sched.h>
#include <sched.h>
#include <sys/epoll.h>

static int open_pid(pid_t pid, int flags) { return syscall(SYS_pidfd_open, pid, flags); }
static int send_signal(int fd, int signal, siginfo_t *info) { return syscall(SYS_pidfd_send_signal, fd, signal, info, 0); }
static int take_fd(int pidfd, int fd) { return syscall(SYS_pidfd_getfd, pidfd, fd, 0); }
static int readable(int fd, int timeout) {
    struct pollfd entry = { fd, POLLIN };
    poll(&entry, 1, timeout);
    return entry.revents & POLLIN;
}

static void waiting(void) {
    siginfo_t info;
    char byte;
    pid_t child = SPAWN(for (;;) pause());
    int fd = open_pid(child, 0), nonblocking = open_pid(child, O_NONBLOCK), poller = epoll_create1(0);
    struct epoll_event event = { EPOLLIN | EPOLLET };
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event);
    SHOW(fcntl(fd, F_GETFD));
    SHOW(read(fd, &byte, 1));
    SHOW(readable(fd, 0) + epoll_wait(poller, &event, 1, 0));
    SHOW(waitid(P_PIDFD, nonblocking, &info, WEXITED));
    SHOW((waitid(P_PIDFD, fd, &info, WEXITED | WNOHANG), info.si_pid));
    SHOW(send_signal(fd, SIGTERM, NULL));
    SHOW(epoll_wait(poller, &event, 1, -1));
    SHOW(readable(fd, -1));
    SHOW(send_signal(fd, 0, NULL));
    SHOW((waitid(P_PIDFD, fd, &info, WEXITED), info.si_status + (info.si_pid == child)));
    SHOW(readable(fd, 0));
    SHOW(send_signal(fd, 0, NULL));
    SHOW(take_fd(fd, 0));
    SHOW(waitid(P_PIDFD, fd, &info, WEXITED));
    SHOW(open_pid(child, 0));
    SHOW(open_pid(0, 0));
    SHOW(open_pid(getpid(), 1));
    SHOW(readable(open_pid(getppid(), 0), 0));
    SHOW(waitid(P_PIDFD, 1, &info, WEXITED));
    SHOW(send_signal(1, 0, NULL));
}

static void sending(void) {
    sigset_t set;
    siginfo_t info = { .si_signo = SIGUSR1, .si_code = SI_QUEUE }, got;
    info.si_value.sival_int = 7;
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigprocmask(SIG_BLOCK, &set, NULL);
    pid_t child = SPAWN(sigwaitinfo(&set, &got); _exit(got.si_value.sival_int));
    int fd = open_pid(child, 0);
    SHOW(send_signal(fd, SIGUSR2, &info));
    SHOW(send_signal(fd, SIGUSR1, &(siginfo_t){ .si_signo = SIGUSR1, .si_code = SI_USER }));
    SHOW(send_signal(fd, SIGUSR1, &info) + reap(child));
    SHOW((send_signal(open("/proc/self", O_DIRECTORY), SIGUSR1, NULL), sigwaitinfo(&set, &got)));

    int ends[2];
    char text[4] = "";
    pipe(ends);
    child = SPAWN(for (;;) pause());
    close(ends[1]);
    fd = open_pid(child, 0);
    int taken = take_fd(fd, ends[1]);
    SHOW(fcntl(taken, F_GETFD) + write(taken, "abc", 3) + read(ends[0], text, 3));
    TEXT(text);
    SHOW(take_fd(fd, 500));
    SHOW(send_signal(fd, SIGKILL, NULL) + reap(child));
}

static char stack[65536];
#define CLONE(function, flags, fd) clone(function, stack + sizeof stack, (flags) | SIGCHLD, NULL, fd)
static int return_nine(void *unused) { return 9; }
static int change_settings(void *unused) { return umask(077), signal(SIGUSR2, SIG_IGN), chdir("/"); }
static int change_own_settings(void *unused) { return unshare(CLONE_FS | CLONE_FILES), change_settings(NULL); }
static int settings(void) {
    char directory[4096];
    return umask(022) * 100 + (signal(SIGUSR2, SIG_DFL) == SIG_IGN) * 10 + !strcmp(getcwd(directory, sizeof directory), "/");
}

static void cloning(void) {
    int fd = -1;
    siginfo_t info;
    CLONE(return_nine, CLONE_PIDFD, &fd);
    SHOW((waitid(P_PIDFD, fd, &info, WEXITED), info.si_status + fcntl(fd, F_GETFD)));
    struct clone_args arguments = { .flags = CLONE_PIDFD, .pidfd = (uintptr_t)&fd, .exit_signal = SIGCHLD };
    if (syscall(SYS_clone3, &arguments, sizeof arguments) == 0) _exit(4);
    SHOW((waitid(P_PIDFD, fd, &info, WEXITED), info.si_status));
    SHOW(CLONE(return_nine, CLONE_PIDFD, BAD));
    SHOW(CLONE(return_nine, CLONE_PIDFD | CLONE_PARENT_SETTID, &fd));
    SHOW(CLONE(return_nine, CLONE_SIGHAND, NULL));
    SHOW(syscall(SYS_clone3, &(struct clone_args){ .exit_signal = 65 }, sizeof arguments));
    SHOW(wait(NULL));

    settings();
    SHOW((reap(CLONE(change_settings, CLONE_IO, NULL)), settings()));
    SHOW((reap(CLONE(change_settings, CLONE_VM | CLONE_SIGHAND, NULL)), settings()));
    SHOW((reap(CLONE(change_own_settings, CLONE_FS, NULL)), settings()));
    SHOW(unshare(CLONE_VFORK));
    SHOW((reap(CLONE(change_settings, CLONE_FS, NULL)), settings()));
    SHOW(IN_CHILD(CLONE(return_nine, CLONE_PARENT, NULL); SHOW(wait(NULL))) + reap(-1));
}

int main(void) {
    waiting();
    sending();
    cloning();
}
