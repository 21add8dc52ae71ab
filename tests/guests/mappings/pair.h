/* Two processes that share the file `data`. `./guest LAUNCHER...` is the outside one, which is always native. It starts
   the inside one through the launcher: the profiler, or `env` to let Linux judge. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define RW (PROT_READ | PROT_WRITE)
#define SHOW(expression) (printf("%s = %ld\n", #expression, (long)(expression)), fflush(stdout))

static int file;
static pid_t inside_pid;

static void prepare(void);
static void outside(void);
static void inside(void);

static void *map(long offset, long length, int prot) { return mmap(NULL, length, prot, MAP_SHARED, file, offset); }

static int wait_for_inside(void) {
    int status;
    waitpid(inside_pid, &status, 0);
    return status & ~0x80;
}

int main(int argc, char **argv) {
    file = open("data", O_RDWR | O_CREAT | O_CLOEXEC | (argc > 1 ? O_TRUNC : 0), 0600);
    if (argc == 1) {
        inside();
        return 0;
    }
    prepare();
    inside_pid = fork();
    if (inside_pid == 0) {
        char *program = argv[0];
        memmove(argv, argv + 1, (argc - 1) * sizeof *argv);
        argv[argc - 1] = program;
        execvp(argv[0], argv);
        _exit(127);
    }
    outside();
}
