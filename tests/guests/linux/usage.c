/* What processes have used, their priorities, and the limits on both. */
#include "check.h"
#include <sched.h>
#include <sys/prctl.h>

#define MIB (1 << 20)
static void touch(size_t size) { munmap(memset(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, size), size); }
/* The largest resident size in units of 16 MiB, which hides the program's own pages. */
static long size_of(struct rusage usage) { return usage.ru_maxrss / 16384; }
static struct rusage usage_of(int who) { struct rusage usage; getrusage(who, &usage); return usage; }
static struct rusage wait_for(pid_t child) { struct rusage usage; wait4(child, NULL, 0, &usage); return usage; }
static void *nap(void *unused) {
    while (usage_of(RUSAGE_THREAD).ru_nvcsw < 50) usleep(200);
    return NULL;
}
static void in_thread(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL), pthread_join(thread, NULL);
}

static void usage(void) {
    SHOW(size_of(usage_of(RUSAGE_CHILDREN)));
    SHOW(size_of(wait_for(SPAWN(touch(20 * MIB)))));
    SHOW(size_of(wait_for(SPAWN(touch(36 * MIB); execl("/bin/true", "true", NULL)))));
    SHOW(size_of(wait_for(SPAWN(IN_CHILD(touch(20 * MIB))))));
    SHOW(size_of(wait_for(SPAWN())));
    SHOW(size_of(usage_of(RUSAGE_CHILDREN)));
    /* This process's own figure includes that of whatever started it, since an exec keeps it. */
    SHOW(IN_CHILD(touch(20 * MIB); _exit(size_of(usage_of(RUSAGE_SELF)))));
    struct rusage of_child;
    syscall(SYS_waitid, P_PID, SPAWN(touch(20 * MIB); in_thread(nap)), &(siginfo_t){ 0 }, WEXITED, &of_child);
    SHOW(size_of(of_child));
    SHOW(of_child.ru_nvcsw >= 50 && usage_of(RUSAGE_CHILDREN).ru_nvcsw >= 50);

    /* On one CPU, a process that spins beside another must be preempted. */
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pid_t rival = SPAWN(for (;;) {});
    SHOW(wait_for(SPAWN(while (usage_of(RUSAGE_SELF).ru_nivcsw < 3) {})).ru_nivcsw >= 3);
    kill(rival, SIGKILL), reap(rival);
}

static void *go_to_background(void *unused) {
    setpriority(PRIO_PROCESS, gettid(), 19);
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 });
    SHOW(getpriority(PRIO_PROCESS, 0) + 100 * sched_getscheduler(0));
    SHOW(IN_CHILD(_exit(getpriority(PRIO_PROCESS, 0))) >> 8);
    return NULL;
}

static void priorities(void) {
    int before = getpriority(PRIO_PROCESS, 0), policy = sched_getscheduler(0);
    in_thread(go_to_background);
    SHOW(getpriority(PRIO_PROCESS, 0) == before && sched_getscheduler(0) == policy);
    pid_t leader = SPAWN(pause()), member = SPAWN(pause());
    setpgid(leader, 0), setpgid(member, leader);
    SHOW(setpriority(PRIO_PGRP, leader, 30) + getpriority(PRIO_PROCESS, member));
    SHOW(getpriority(PRIO_PROCESS, 0) == before);
    SHOW(syscall(SYS_ioprio_set, 2, leader, 2 << 13 | 6) + syscall(SYS_ioprio_get, 1, member));
    SHOW(syscall(SYS_ioprio_set, 1, 0, 5 << 13));
    kill(-leader, SIGKILL), reap(leader), reap(member);
    SHOW(getpriority(PRIO_PGRP, leader));

    struct { uint32_t size, policy; uint64_t flags; int32_t nice; uint32_t priority; uint64_t times[3]; } attributes = { 48, SCHED_BATCH, 1, 19 };
    SHOW(syscall(SYS_sched_setattr, 0, &attributes, 0));
    memset(&attributes, 0, sizeof attributes);
    SHOW((syscall(SYS_sched_getattr, 0, &attributes, 48, 0), attributes.policy * 100 + attributes.nice));
    SHOW(sched_getscheduler(0) == (SCHED_BATCH | SCHED_RESET_ON_FORK));
    SHOW(IN_CHILD(_exit(sched_getscheduler(0) == SCHED_BATCH)));
    SHOW(prctl(PR_SET_TIMERSLACK, 1234) + prctl(PR_GET_TIMERSLACK));
}

static void cpu_limit(void) {
    SHOW(IN_CHILD(setrlimit(RLIMIT_CPU, &(struct rlimit){ 0, 100 }); for (;;) {}));
    SHOW(IN_CHILD(setrlimit(RLIMIT_CPU, &(struct rlimit){ 0, 0 }); for (;;) {}));
}

/* A stopped process whose group loses its last parent outside the group is hung up. */
static void orphaned_group(void) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    IN_CHILD(setsid(); waitpid(SPAWN(signal(SIGHUP, SIG_DFL); setpgid(0, 0); raise(SIGSTOP)), NULL, WUNTRACED));
    SHOW(reap(-1));
}

int main(void) {
    usage();
    cpu_limit();
    orphaned_group();
    priorities();
}
