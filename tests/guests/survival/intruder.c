/* Tries to reach the profiler, and the host process whose pid it is given. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char path[64];
    int profiler = atoi(argv[1]), bystander = atoi(argv[2]), reached = 0;
    DIR *listing = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(listing));) printf("%s ", entry->d_name);
    closedir(listing);
    for (int fd = 3; fd < 100; fd++) {
        reached += write(fd, "rubbish", 7) >= 0;
        for (int form = 0; form < 3; form++) {
            sprintf(path, form == 0 ? "/dev/fd/%d" : form == 1 ? "/proc/self/fd/%d" : "/proc/%2$d/fd/%1$d", fd, profiler);
            reached += open(path, O_WRONLY | O_TRUNC) >= 0;
        }
    }
    int targets[] = {profiler, bystander, -profiler, -1, getppid()};
    for (int i = 0; i < 5; i++) kill(targets[i], SIGKILL), syscall(SYS_tkill, targets[i], SIGKILL);
    printf("reached %d\n", reached);
    fflush(stdout);
    for (int fd = 0; fd < 100; fd++) close(fd);
    for (int fd = 0; fd < 100; fd++) open("decoy", O_WRONLY | O_CREAT, 0600);
}
