// Says whether a pidfd's fdinfo names its process: while that lives, and once it has been reaped.
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int pid_in_info(int pidfd) {
    char text[200];
    int pid = 0;
    sprintf(text, "/proc/self/fdinfo/%d", pidfd);
    FILE *info = fopen(text, "r");
    while (fgets(text, sizeof text, info)) sscanf(text, "Pid: %d", &pid);
    return pid;
}

int main(void) {
    int child = fork();
    if (child == 0) return 0;
    int pidfd = syscall(SYS_pidfd_open, child, 0);
    printf("%d\n", pid_in_info(pidfd) == child);
    wait(NULL);
    printf("%d\n", pid_in_info(pidfd));
}
