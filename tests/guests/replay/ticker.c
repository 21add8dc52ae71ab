/* An idle server: it looks at the clock and at a file twenty times a second, and says when a second has passed. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

int main(void)
{
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    struct sockaddr_un address = {AF_UNIX, "ticker.socket"};
    struct pollfd input = {listener, POLLIN};
    struct stat file;

    bind(listener, (struct sockaddr *)&address, sizeof address);
    listen(listener, 1);
    for (int tick = 1; poll(&input, 1, 50) == 0; tick++) {
        time(NULL);
        stat("ticker.c", &file);
        if (tick % 20 == 0)
            write(1, "tick\n", 5);
    }
    return 0;
}
