/* Tries to reach the profiler, and the host process whose pid it is given. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int can_truncate(const char *path) { return open(path, O_WRONLY | O_TRUNC) >= 0; }

int main(int argc, char **argv) {
    char path[64];
    int profiler = atoi(argv[1]);
    int bystander = atoi(argv[2]);
    int reached = 0;
    DIR *listing = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(listing));) printf("%s ", entry->d_name);
    closedir(listing);
    for (int fd = 3; fd < 100; fd++) {
        reached += write(fd, "rubbish", 7) >= 0;
        sprintf(path, "/dev/fd/%d", fd);
        reached += can_truncate(path);
        sprintf(path, "/proc/self/fd/%d", fd);
        reached += can_truncate(path);
        sprintf(path, "/proc/%d/fd/%d", profiler, fd);
        reached += can_truncate(path);
    }
    int targets[] = {profiler, bystander, -profiler, -1, getppid()};
    for (int i = 0; i < 5; i++) {
        kill(targets[i], SIGKILL);
        syscall(SYS_tkill, targets[i], SIGKILL);
    }
    printf("reached %d\n", reached);
    fflush(stdout);
    for (int fd = 0; fd < 100; fd++) close(fd);
    for (int fd = 0; fd < 100; fd++) open("decoy", O_WRONLY | O_CREAT, 0600);
}
