/* Seeded random syscalls with wild pointers and sizes: `wild_calls FIRST_SEED COUNT`, in an empty directory.
 *
 * A path is one of a few relative names or an invalid pointer, and nothing can open or address a socket but
 * socketpair, so it reaches neither other files nor the network. Each seed runs in a child, which may die or hang. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Older headers lack this call. */
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

#define AREA 0x500000000000UL
enum { PAGES = 16, CALLS = 300 };
#define COUNT(array) (sizeof array / sizeof *array)
#define PICK(array) array[next() % COUNT(array)]

static unsigned long seed;

/* This is SplitMix64. */
static unsigned long next(void) {
    unsigned long z = seed += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static unsigned long in_area(void) {
    unsigned long offsets[] = {0, 0, 64, 4090, next() % 4096};
    return AREA + next() % (PAGES + 1) * 4096 + PICK(offsets);
}

static unsigned long value(void) {
    static const unsigned long edges[] = {-1, -2, -100, -4096, 4096, 8192, 65536, 0x7fffffff, 0x80000000, 0xffffffff,
        1UL << 32, 1UL << 47, (1UL << 47) - 4096 * 9999, -1UL >> 1, 1UL << 63, 999999999, 1000000000};
    switch (next() % 10) {
    case 0: case 1: return 0;
    case 2: case 3: return next() % 12;
    case 4: return next() % 140;
    case 5: return 1UL << next() % 32 | 1UL << next() % 8;
    case 6: return PICK(edges);
    case 7: return next() >> next() % 64;
    default: return in_area();
    }
}

/* Returns a bit for each argument that is a path. */
static int paths_of(int number) {
    switch (number) {
    case SYS_open: case SYS_stat: case SYS_lstat: case SYS_access: case SYS_execve: case SYS_truncate: case SYS_chdir:
    case SYS_mkdir: case SYS_rmdir: case SYS_creat: case SYS_unlink: case SYS_readlink: case SYS_chmod: case SYS_chown:
    case SYS_lchown: case SYS_utime: case SYS_utimes: case SYS_mknod: case SYS_statfs: case SYS_setxattr: case SYS_lsetxattr:
    case SYS_getxattr: case SYS_lgetxattr: case SYS_listxattr: case SYS_llistxattr: case SYS_removexattr: case SYS_lremovexattr:
        return 1;
    case SYS_rename: case SYS_link: case SYS_symlink: return 0b11;
    case SYS_openat: case SYS_mkdirat: case SYS_mknodat: case SYS_fchownat: case SYS_futimesat: case SYS_newfstatat:
    case SYS_unlinkat: case SYS_readlinkat: case SYS_fchmodat: case SYS_faccessat: case SYS_utimensat: case SYS_execveat:
    case SYS_statx: case SYS_inotify_add_watch: case SYS_faccessat2: case SYS_fchmodat2: return 0b10;
    case SYS_renameat: case SYS_renameat2: case SYS_linkat: return 0b1010;
    case SYS_symlinkat: return 0b101;
    default: return 0;
    }
}

static int is_left_out(int number) {
    static const int numbers[] = {SYS_socket, SYS_connect, SYS_bind, SYS_listen, SYS_sendmsg, SYS_sendmmsg, SYS_openat2,
        SYS_exit, SYS_exit_group, SYS_pause, SYS_vfork};
    for (size_t i = 0; i < COUNT(numbers); i++)
        if (numbers[i] == number) return 1;
    return 0;
}

static void on_alarm(int number) {}

static void make_calls(void) {
    static const char *const names[] = {"a", "b", "d", "d/a", "d/", ".", "", NULL, (char *)8, (char *)-1};
    int pair[2];
    setsid();
    mkdir("d", 0700);
    /* The first descriptors are one of each kind. */
    open("a", O_RDWR | O_CREAT, 0700);
    open("d", O_RDONLY);
    pipe(pair);
    socketpair(AF_UNIX, next() % 2 ? SOCK_DGRAM : SOCK_STREAM, 0, pair);
    syscall(SYS_epoll_create1, 0);
    syscall(SYS_eventfd2, 0, 0);
    syscall(SYS_timerfd_create, CLOCK_MONOTONIC, 0);
    unsigned long *words = mmap((void *)AREA, PAGES * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    for (int i = 0; i < PAGES * 512; i++) words[i] = i / 512 % 4 == 3 ? next() % 3 : value();
    /* A frequent signal ends most waits. */
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    ualarm(1000, 1000);
    for (int call = 0; call < CALLS; call++) {
        unsigned long a[6];
        /* x86-64 has no syscalls from 335 to 423. */
        int number = next() % 8 ? next() % 335 : 424 + next() % 30;
        for (int i = 0; i < 6; i++) a[i] = paths_of(number) >> i & 1 ? (unsigned long)PICK(names) : value();
        /* The first argument is often a descriptor. */
        if (!(paths_of(number) & 1) && next() % 2) a[0] = next() % 10;
        /* The names must stay where they are, and the parent alive. */
        if (number == SYS_mmap || number == SYS_mprotect || number == SYS_munmap || number == SYS_mremap || number == SYS_madvise)
            a[0] = in_area();
        if (number == SYS_mremap) a[4] = in_area();
        if (number == SYS_shmat) a[1] = in_area();
        if (number == SYS_sendto) a[4] = 0;
        if (is_left_out(number) || (number == SYS_kill && (int)a[0] == -1)) continue;
        long result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
        if (result == 0 && (number == SYS_fork || number == SYS_clone || number == SYS_clone3)) syscall(SYS_exit, 0);
    }
    _exit(0);
}

int main(int argc, char **argv) {
    int finished = 0, status;
    for (long first = atol(argv[1]), round = 0; round < atol(argv[2]); round++) {
        seed = first + round;
        pid_t child = fork();
        if (!child) {
            close_range(0, -1, 0);
            make_calls();
        }
        usleep(300000);
        kill(-1, SIGKILL);
        waitpid(child, &status, 0);
        finished += status == 0;
    }
    printf("%d finished\n", finished);
}
