/* Capabilities, and what a change of user does to them. For another user than root, most of this fails. */
#include "check.h"
#include <linux/capability.h>
#include <sys/prctl.h>

static struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
#define KILL (1 << CAP_KILL)
#define SETUID (1 << CAP_SETUID)

static int set(int effective, int permitted) {
    struct __user_cap_data_struct sets[2] = { { effective, permitted } };
    return syscall(SYS_capset, &header, sets);
}

/* Which of our two capabilities are effective, and in the next byte, which are permitted. */
static int held(void) {
    struct __user_cap_data_struct sets[2];
    syscall(SYS_capget, &header, sets);
    return (sets[0].effective & (KILL | SETUID)) | (sets[0].permitted & (KILL | SETUID)) << 8;
}

int main(int argc, char **argv) {
    if (argc > 1) return held() != 0;
    SHOW(IN_CHILD(SHOW(set(KILL, KILL | SETUID)); SHOW(held()); SHOW(setuid(1000)); SHOW(set(0, 0)); SHOW(set(KILL, KILL))));
    SHOW(set(KILL, 0));
    SHOW(IN_CHILD(set(0, 0); execl(argv[0], argv[0], "again", NULL)));
    SHOW(IN_CHILD(seteuid(1000); SHOW(held()); seteuid(0); SHOW(held()); setuid(1000); SHOW(held()); SHOW(setuid(0))));
    SHOW(IN_CHILD(prctl(PR_SET_KEEPCAPS, 1); setuid(1000); SHOW(held()); SHOW(prctl(PR_GET_SECUREBITS))));
    SHOW(IN_CHILD(SHOW(prctl(PR_CAPBSET_DROP, CAP_KILL)); SHOW(prctl(PR_CAPBSET_READ, CAP_KILL))));
    SHOW(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, CAP_KILL, 0, 0));
    SHOW(IN_CHILD(setuid(1000); SHOW(kill(getppid(), 0)); SHOW(kill(getppid(), SIGCONT))));
    SHOW(IN_CHILD(setuid(1000); setrlimit(RLIMIT_NPROC, &(struct rlimit){ 1, 1 }); SHOW(SPAWN() < 0 ? -1 : 0)));
    struct __user_cap_header_struct other = { 1, 1 };
    SHOW(syscall(SYS_capset, &other, BAD));
    SHOW(other.version == _LINUX_CAPABILITY_VERSION_3);
    SHOW(syscall(SYS_capset, &other, BAD));
    SHOW(syscall(SYS_capget, &other, (struct __user_cap_data_struct[2]){ 0 }));
}
