/* The owners of open files, and the signals that they get when a file becomes ready. */
#include "check.h"
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

static char buffer[70000];
static int ends[2];

/* Takes one pending signal and prints what it says. */
static void next_signal(int line) {
    sigset_t all;
    siginfo_t info;
    sigfillset(&all);
    sigdelset(&all, SIGCHLD);
    if (sigtimedwait(&all, &info, &(struct timespec){ 0 }) < 0) printf("%d: no signal\n", line);
    else if (info.si_code == SI_KERNEL) printf("%d: plain signal %d\n", line, info.si_signo);
    else printf("%d: signal %d, code %d, band %lx, fd %d\n", line, info.si_signo, info.si_code, info.si_band, info.si_fd);
    fflush(stdout);
}
#define NEXT_SIGNAL(...) (__VA_ARGS__, next_signal(__LINE__))

static void owners(void) {
    int id = getpid();
    struct f_owner_ex owner;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    SHOW(fcntl(ends[0], F_GETOWN));
    SHOW(fcntl(ends[0], F_SETOWN, id));
    SHOW(fcntl(dup(ends[0]), F_GETOWN) == id);
    SHOW((fcntl(ends[0], F_SETOWN, -getpgrp()), fcntl(ends[0], F_GETOWN) == -getpgrp()));
    SHOW((fcntl(ends[0], F_GETOWN_EX, &owner), owner.type));
    SHOW(fcntl(ends[0], F_SETOWN, 4999000));
    SHOW(fcntl(ends[0], F_SETOWN, INT32_MIN));
    SHOW(fcntl(ends[0], F_SETOWN_EX, &(struct f_owner_ex){ 7, id }));
    SHOW(fcntl(ends[0], F_SETOWN_EX, BAD));
    SHOW(ioctl(ends[0], FIOSETOWN, &id));
    SHOW((id = 0, ioctl(ends[0], SIOCGPGRP, &id), id == getpid()));
    SHOW((IN_CHILD(fcntl(ends[0], F_SETOWN, getpid())), fcntl(ends[0], F_GETOWN)));
    SHOW(fcntl(ends[0], F_SETSIG, 65));
    SHOW((fcntl(ends[0], F_SETSIG, SIGUSR1), fcntl(ends[0], F_GETSIG)));
    int silent = eventfd(0, 0);
    SHOW(ioctl(silent, FIOASYNC, &id));
    SHOW(ioctl(silent, FIOSETOWN, &id));
    SHOW(fcntl(silent, F_SETFL, O_ASYNC) + (fcntl(silent, F_GETFL) & O_ASYNC));
}

static void sockets(void) {
    int on = 1;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    SHOW(ioctl(ends[0], FIOASYNC, &on) + fcntl(ends[0], F_SETOWN, getpid()));
    NEXT_SIGNAL(fcntl(ends[0], F_GETFL));
    NEXT_SIGNAL(write(ends[1], "a", 1));
    NEXT_SIGNAL(read(ends[0], buffer, 9));
    NEXT_SIGNAL(write(ends[0], "b", 1), read(ends[1], buffer, 9));
    fcntl(ends[0], F_SETSIG, SIGRTMIN);
    NEXT_SIGNAL(IN_CHILD(write(ends[1], "c", 1)));
    NEXT_SIGNAL(fcntl(ends[0], F_SETFL, 0), write(ends[1], "d", 1));
    NEXT_SIGNAL(fcntl(ends[0], F_SETFL, O_ASYNC));
    NEXT_SIGNAL(close(ends[1]));
    NEXT_SIGNAL(read(ends[0], buffer, 9), read(ends[0], buffer, 9));
}

static void pipes(void) {
    pipe(ends);
    fcntl(ends[0], F_SETOWN_EX, &(struct f_owner_ex){ F_OWNER_TID, gettid() });
    fcntl(ends[0], F_SETSIG, SIGRTMIN);
    fcntl(ends[0], F_SETFL, O_ASYNC);
    NEXT_SIGNAL(write(ends[1], "a", 1), write(ends[1], "b", 1));
    sigset_t wanted;
    struct signalfd_siginfo record;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGRTMIN);
    SHOW((read(signalfd(-1, &wanted, 0), &record, sizeof record), record.ssi_fd * 1000 + record.ssi_band));
    NEXT_SIGNAL(read(ends[0], buffer, 9));
    NEXT_SIGNAL(close(ends[1]));

    pipe2(ends, O_NONBLOCK);
    write(ends[1], buffer, sizeof buffer);
    fcntl(ends[1], F_SETOWN, getpid());
    fcntl(ends[1], F_SETSIG, SIGRTMIN);
    fcntl(ends[1], F_SETFL, O_ASYNC);
    NEXT_SIGNAL(read(ends[0], buffer, sizeof buffer));
}

/* SIGIO ends a process that has no handler, even as it sleeps, and the end of the last writer sends it. */
static void default_action(void) {
    int gate[2];
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    pipe(ends);
    pipe(gate);
    SPAWN(close(ends[0]); read(gate[0], buffer, 1));
    close(ends[1]);
    fcntl(ends[0], F_SETOWN, getpid());
    fcntl(ends[0], F_SETFL, O_ASYNC);
    write(gate[1], "x", 1);
    pause();
}

int main(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    close_range(3, ~0U, 0);
    owners();
    sockets();
    pipes();
    SHOW(IN_CHILD(default_action()));
}
