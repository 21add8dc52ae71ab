/* Copies standard input to standard output, reading only when SIGIO says that there is something to read. */
#include "check.h"

int main(void) {
    char text[99];
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGIO);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    fcntl(0, F_SETOWN, getpid());
    fcntl(0, F_SETFL, O_ASYNC | O_NONBLOCK);
    dprintf(1, "waiting\n");
    while (sigwaitinfo(&wanted, NULL) == SIGIO) {
        long count;
        while ((count = read(0, text, sizeof text)) > 0) write(1, text, count);
        if (count == 0) return 0;
    }
    return 1;
}
