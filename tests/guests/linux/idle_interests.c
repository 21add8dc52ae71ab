/* Each way in which a file that epoll has already found idle can become ready. */
#include "check.h"
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

static char buffer[1 << 16];
static int ends[2];

static int events_now(int epoll) {
    struct epoll_event event = { 0 };
    epoll_wait(epoll, &event, 1, 0);
    return event.events;
}

static int watch(int fd, unsigned wanted) {
    int epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ wanted });
    return epoll;
}

/* Two epolls watch, and each must hear of the change. */
#define AFTER(fd, wanted, change) do { \
    int first_ = watch(fd, wanted), second_ = watch(fd, wanted); \
    SHOW(events_now(first_) + events_now(second_)); \
    change; \
    SHOW(events_now(first_)); \
    SHOW(events_now(second_)); \
    close(first_); \
    close(second_); \
} while (0)

static void fill(int fd) { while (write(fd, buffer, sizeof buffer) > 0) {} }
static void drain(int fd) { while (read(fd, buffer, sizeof buffer) > 0) {} }

static void pipes(void) {
    pipe2(ends, O_NONBLOCK);
    AFTER(ends[0], EPOLLIN, fill(ends[1]));
    AFTER(ends[1], EPOLLOUT, drain(ends[0]));
    fill(ends[1]);
    AFTER(ends[1], EPOLLOUT, fcntl(ends[1], F_SETPIPE_SZ, 1 << 17));
    drain(ends[0]);
    AFTER(ends[0], EPOLLIN, close(ends[1]));
}

static void sockets(void) {
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends);
    AFTER(ends[0], EPOLLIN, fill(ends[1]));
    AFTER(ends[1], EPOLLOUT, drain(ends[0]));
    AFTER(ends[0], EPOLLRDHUP, shutdown(ends[1], SHUT_WR));
    AFTER(ends[1], EPOLLIN, close(ends[0]));

    struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, (void *)&address, sizeof address);
    listen(listener, 1);
    getsockname(listener, (void *)&address, &(socklen_t){ sizeof address });
    AFTER(listener, EPOLLIN, connect(client, (void *)&address, sizeof address));
    AFTER(client, EPOLLIN, write(accept(listener, NULL, NULL), "x", 1));
}

static void counters(void) {
    int counter = eventfd(0, 0);
    eventfd_t count;
    AFTER(counter, EPOLLIN, eventfd_write(counter, -2));
    AFTER(counter, EPOLLOUT, eventfd_read(counter, &count));
    int inner = watch(counter, EPOLLIN);
    AFTER(inner, EPOLLIN, eventfd_write(counter, 1));
    eventfd_read(counter, &count);
    SHOW(events_now(inner));
    epoll_ctl(inner, EPOLL_CTL_MOD, counter, &(struct epoll_event){ EPOLLOUT });
    SHOW(events_now(inner));
    epoll_ctl(inner, EPOLL_CTL_MOD, counter, &(struct epoll_event){ EPOLLIN });
    SHOW(events_now(inner));
    epoll_ctl(inner, EPOLL_CTL_DEL, counter, NULL);
    eventfd_write(counter, 1);
    SHOW(events_now(inner));
}

int main(void) {
    pipes();
    sockets();
    counters();
}
