/* Pseudoterminals: line editing, and their part as a session's controlling terminal. */
#include "check.h"
#include <pty.h>
#include <termios.h>

static int master, slave;
static struct termios modes;

static void open_pair(void) {
    openpty(&master, &slave, NULL, NULL, NULL);
    tcgetattr(slave, &modes);
}

static void apply(void) { tcsetattr(slave, TCSANOW, &modes); }
static void type(const char *keys) { write(master, keys, strlen(keys)); }

static void show_bytes(const char *title, const char *bytes, long count) {
    printf("%s %ld: ", title, count);
    for (long i = 0; i < count; i++) printf(bytes[i] > ' ' && bytes[i] < 127 ? "%c" : "<%hhx>", bytes[i]);
    printf("\n");
    fflush(stdout);
}

static void show_read(int fd) {
    char bytes[200];
    show_bytes("read", bytes, read(fd, bytes, sizeof bytes));
}

/* Shows all that has reached the screen, which Linux hands over in pieces. */
static void show_screen(void) {
    char bytes[500];
    long count = 0;
    write(slave, "#", 1);
    while (read(master, bytes + count, 1) == 1 && bytes[count] != '#') count++;
    show_bytes("screen", bytes, count);
}

static void show_line(const char *keys) {
    type(keys);
    show_read(slave);
    show_screen();
}

static void editing(void) {
    open_pair();
    show_line("plain\r");
    show_line("ab\177\177\177c\1\177\n");
    show_line("one two_2  \27x\n");
    show_line("\303\251b\27\n");
    show_line("gone\25a\tb\177\177\n");
    show_line("\26\3again\22\n");
    show_line("unended\4");
    show_line("\4");
    modes.c_iflag |= IUTF8;
    modes.c_lflag &= ~ECHOKE;
    modes.c_cc[VEOL] = ';';
    apply();
    show_line("lost\25\303\251\303\251\177;");
    modes.c_lflag = (modes.c_lflag & ~ECHO) | ECHONL;
    modes.c_oflag |= XTABS;
    apply();
    show_line("secret\n");
    write(slave, "a\tb\n", 4);
    show_screen();
    type("first\nsecond\n");
    show_read(slave);
    show_read(slave);
}

static void raw_input(void) {
    open_pair();
    cfmakeraw(&modes);
    modes.c_cc[VMIN] = 0;
    apply();
    show_read(slave);
    modes.c_cc[VTIME] = 1;
    apply();
    long began = now_ms();
    show_read(slave);
    SHOW(now_ms() - began >= 90);
    modes.c_cc[VMIN] = 3;
    apply();
    show_line("\3\r");
    modes.c_cc[VTIME] = 0;
    apply();
    pid_t typist = SPAWN(type("a"); usleep(5000); type("bc"));
    show_read(slave);
    SHOW(reap(typist));
}

static void packets(void) {
    struct termio old;
    open_pair();
    SHOW(ioctl(master, TIOCPKT, &(int){ 1 }));
    SHOW((tcflush(slave, TCIOFLUSH), events_of(master)));
    show_read(master);
    SHOW(ioctl(slave, TCGETA, &old) + old.c_lflag + old.c_cc[VINTR]);
    old.c_iflag &= ~IXON;
    SHOW(ioctl(slave, TCSETA, &old));
    SHOW(tcflow(slave, TCOOFF) + events_of(slave));
    show_read(master);
    SHOW(tcflow(slave, TCOON) + write(slave, "x", 1));
    show_read(master);
    show_read(master);
}

static void ends(void) {
    char byte;
    int fresh = posix_openpt(O_RDWR | O_NOCTTY);
    SHOW(open(ptsname(fresh), O_RDWR | O_NOCTTY));
    SHOW(grantpt(fresh) + unlockpt(fresh) + events_of(fresh));
    int other = open(ptsname(fresh), O_RDWR | O_NOCTTY);
    SHOW(strcmp(ttyname(other), ptsname(fresh)));
    SHOW(tcgetpgrp(other));
    SHOW((write(other, "x", 1), close(other), read(fresh, &byte, 1)));
    SHOW(read(fresh, &byte, 1));
    SHOW(events_of(fresh));
    other = open(ptsname(fresh), O_RDWR | O_NOCTTY);
    close(fresh);
    SHOW(read(other, &byte, 1));
    SHOW(write(other, "x", 1));
    SHOW(tcgetattr(other, &modes));
    SHOW(events_of(other));
}

static int wait_for(int number) {
    sigset_t set;
    siginfo_t info;
    sigemptyset(&set);
    sigaddset(&set, number);
    return sigwaitinfo(&set, &info) * 1000 + info.si_code;
}

static int next_change(pid_t child) {
    int status;
    waitpid(child, &status, WUNTRACED);
    return status & ~0x80;
}

/* Starts a job as a shell would, and returns once it is in its own group. */
#define JOB(...) ({ int gate_[2]; char byte_; pipe(gate_); \
    pid_t job_ = SPAWN(setpgid(0, 0); signal(SIGTTOU, SIG_DFL); close(gate_[1]); __VA_ARGS__); \
    close(gate_[1]); read(gate_[0], &byte_, 1); close(gate_[0]); job_; })

static void shell(void) {
    char line[9];
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGWINCH);
    sigaddset(&awaited, SIGQUIT);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    SHOW(ioctl(slave, TIOCSCTTY, 0));
    setsid();
    SHOW(open("/dev/tty", O_RDWR));
    SHOW(tcgetpgrp(open(ttyname(slave), O_RDWR)) == getpid());
    SHOW(tcgetsid(open("/dev/tty", O_RDWR)) == getpid());
    SHOW(IN_CHILD(setsid(); SHOW(ioctl(slave, TIOCSCTTY, 0))));
    SHOW((ioctl(master, TIOCSWINSZ, &(struct winsize){ 30, 100 }), wait_for(SIGWINCH)));
    SHOW((type("\34"), wait_for(SIGQUIT)));
    SHOW(tcsetpgrp(slave, getppid()) * (errno == EPERM || errno == ESRCH));

    signal(SIGTTOU, SIG_IGN);
    SHOW(reap(JOB(signal(SIGTTIN, SIG_IGN); SHOW(read(slave, line, 1)))));
    pid_t job = JOB(SHOW(read(slave, line, sizeof line)); write(slave, "@", 1); pause());
    SHOW(next_change(job));
    SHOW(tcsetpgrp(slave, job));
    kill(job, SIGCONT);
    type("go\n");
    while (read(master, line, 1) == 1 && line[0] != '@') {}
    SHOW((type("\32"), next_change(job)));
    SHOW((kill(job, SIGCONT), type("\3"), next_change(job)));

    job = JOB(SHOW(tcsetattr(slave, TCSANOW, &modes)));
    SHOW(next_change(job));
    SHOW((tcsetpgrp(slave, job), kill(job, SIGCONT), next_change(job)));
}

static void hang_ups(void) {
    int ready[2];
    char byte;
    pipe(ready);
    open_pair();
    pid_t leader = SPAWN(close(master); setsid(); ioctl(slave, TIOCSCTTY, 0); write(ready[1], "x", 1); pause());
    SHOW((read(ready[0], &byte, 1), tcgetpgrp(master) == leader));
    SHOW((close(master), reap(leader)));

    /* The end of the leader hangs up on the foreground. */
    open_pair();
    sigset_t hang_up;
    sigemptyset(&hang_up);
    sigaddset(&hang_up, SIGHUP);
    sigprocmask(SIG_BLOCK, &hang_up, NULL);
    IN_CHILD(setsid(); ioctl(slave, TIOCSCTTY, 0); SPAWN(SHOW(wait_for(SIGHUP)); write(ready[1], "x", 1)));
    read(ready[0], &byte, 1);
    SHOW(tcgetpgrp(master));
}

int main(void) {
    for (int number = SIGHUP; number <= SIGTTOU; number++) signal(number, SIG_DFL);
    editing();
    raw_input();
    packets();
    ends();
    open_pair();
    SHOW(IN_CHILD(shell()));
    hang_ups();
}
