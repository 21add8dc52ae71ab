#include "check.h"
#include <spawn.h>
#include <sys/prctl.h>

static volatile int value = 1;
static char *self;
static void *replace_process(void *unused) { return (void *)(long)execl(self, self, "from a thread", NULL); }

static void executing(void) {
    pid_t child = vfork();
    if (!child) usleep(10000), value = 2, _exit(3);
    SHOW(value + reap(child));
    /* A parent that is suspended in vfork can still be killed. */
    SHOW(IN_CHILD(pid_t parent = getpid(); if (!vfork()) { kill(parent, SIGTERM); while (getppid() == parent) usleep(1000); _exit(0); }));
    SHOW(posix_spawn(&child, "/no/such/program", NULL, NULL, (char *[]){ "x", NULL }, NULL));
    SHOW((posix_spawn(&child, self, NULL, NULL, (char *[]){ self, "spawned", NULL }, (char *[]){ "X=1", NULL }), reap(child)));
    SHOW(IN_CHILD(dup2(0, 20); dup3(0, 21, O_CLOEXEC); signal(SIGINT, SIG_IGN); execl(self, self, "with files", NULL)));
    SHOW(IN_CHILD(pthread_t thread; pthread_create(&thread, NULL, replace_process, NULL); pause()));
    SHOW(IN_CHILD(fexecve(open(self, O_RDONLY), (char *[]){ self, "by descriptor", NULL }, (char *[]){ NULL })));
    int script = creat("script", 0700);
    dprintf(script, "#!/bin/echo one  argument\n");
    close(script);
    SHOW(IN_CHILD(execl("./script", "dropped", "last", NULL)));
    SHOW((truncate("script", 1), execl("./script", "x", NULL)));
    SHOW((chmod("script", 0600), execl("./script", "x", NULL)));
    SHOW(execl("/", "x", NULL));
    static char huge[200000];
    SHOW(execl(self, memset(huge, 'x', sizeof huge - 1), NULL));
    unlink("script");
}

static void waiting(void) {
    int status;
    siginfo_t info;
    SHOW(wait(NULL));
    pid_t child = SPAWN(for (;;) pause());
    SHOW(waitpid(child, &status, WNOHANG));
    SHOW((kill(child, SIGSTOP), waitpid(child, &status, WUNTRACED), status));
    SHOW((kill(child, SIGCONT), waitpid(child, &status, WCONTINUED), status));
    SHOW((kill(child, SIGTERM), waitid(P_PID, child, &info, WEXITED | WNOWAIT), info.si_code * 100 + info.si_status));
    SHOW(kill(child, 0));
    SHOW(reap(child));
    SHOW(kill(child, 0));
    SHOW((child = SPAWN(for (;;) {}), usleep(1000), kill(child, SIGKILL), reap(child)));
    SHOW(IN_CHILD(signal(SIGCHLD, SIG_IGN); SPAWN(usleep(1000)); SHOW(wait(NULL))));
    SHOW(IN_CHILD(prctl(PR_SET_CHILD_SUBREAPER, 1); IN_CHILD(SPAWN(usleep(20000); _exit(6))); SHOW(reap(-1))));
}

static void groups(void) {
    pid_t leader = SPAWN(pause()), member = SPAWN(pause());
    SHOW(setpgid(leader, 0) + setpgid(member, leader));
    SHOW(getpgid(member) == leader && getsid(member) == getsid(0));
    SHOW(kill(-leader, SIGHUP));
    SHOW(reap(-leader) + reap(-leader));
    SHOW(IN_CHILD(SHOW(setsid() == getpid()); SHOW(setsid()); SHOW(setpgid(0, getppid()))));
}

int main(int argc, char **argv) {
    self = argv[0];
    if (argc > 1) {
        printf("%s: %d %d %d %d %s\n", argv[1], fcntl(20, F_GETFD), fcntl(21, F_GETFD), gettid() == getpid(),
               signal(SIGINT, SIG_DFL) == SIG_IGN, getenv("X") ?: "");
        return 5;
    }
    signal(SIGINT, SIG_DFL);
    SHOW(IN_CHILD(value = 9; chdir("/"); umask(0); _exit(value)) + value);
    SHOW(access(self, X_OK));
    executing();
    waiting();
    groups();
    SPAWN(usleep(50000); TEXT("a child may outlive the first process"));
    return 7;
}
