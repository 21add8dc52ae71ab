/* Unix, TCP and UDP sockets between guests. */
#include "check.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

static char buffer[6000000];
static int pair[2];

static int option(int fd, int level, int name) {
    int value = -9;
    getsockopt(fd, level, name, &value, &(socklen_t){ sizeof value });
    return value;
}

/* Loopback packets may arrive a moment after the call that sent them. */
static void await(int fd, int events) {
    poll(&(struct pollfd){ fd, events }, 1, -1);
}

static void pairs(int kind) {
    socketpair(AF_UNIX, kind, 0, pair);
    SHOW(send(pair[0], "first", 5, 0) + send(pair[0], "second", 6, 0));
    SHOW(recv(pair[1], buffer, 3, MSG_PEEK));
    SHOW(recv(pair[1], buffer, 3, 0));
    SHOW(recv(pair[1], buffer, 99, 0));
    SHOW(recv(pair[1], buffer, 99, MSG_DONTWAIT));
    SHOW((shutdown(pair[0], SHUT_WR), events_of(pair[1])));
    SHOW((close(pair[0]), events_of(pair[1])));
    SHOW(send(pair[1], "x", 1, MSG_NOSIGNAL));
}

static void passing(void) {
    union { struct cmsghdr header; char room[CMSG_SPACE(sizeof(int))]; } control = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
    struct msghdr message = { .msg_iov = &(struct iovec){ buffer, 1 }, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control };
    int *fd = (int *)CMSG_DATA(&control.header), ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    SHOW(IN_CHILD(pipe(ends); write(ends[1], "passed", 7); *fd = ends[0]; sendmsg(pair[0], &message, 0)));
    SHOW(recvmsg(pair[1], &message, MSG_CMSG_CLOEXEC));
    SHOW(read(*fd, buffer, 99) + fcntl(*fd, F_GETFD));
    TEXT(buffer);
    setsockopt(pair[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 0, 10000 }, sizeof(struct timeval));
    SHOW(read(pair[1], buffer, 1));
}

static void streams(void *wanted, socklen_t length) {
    int family = ((struct sockaddr *)wanted)->sa_family, server = socket(family, SOCK_STREAM, 0), client = socket(family, SOCK_STREAM, 0);
    struct sockaddr_storage address, peer, own;
    SHOW(bind(server, wanted, length));
    SHOW((length = sizeof address, getsockname(server, (void *)&address, &length), length));
    SHOW(bind(client, (void *)&address, length));
    SHOW(connect(client, (void *)&address, length));
    SHOW(accept(server, NULL, NULL));
    SHOW(listen(server, 5) + option(server, SOL_SOCKET, SO_ACCEPTCONN));
    SHOW(connect(client, (void *)&address, length));
    SHOW(connect(client, (void *)&address, length));
    SHOW((await(server, POLLIN), events_of(server)));
    int accepted = accept4(server, (void *)&peer, &length, SOCK_CLOEXEC);
    SHOW((getsockname(client, (void *)&own, &length), length + memcmp(&peer, &own, length)));
    SHOW(setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
    pid_t child = SPAWN(_exit(write(client, buffer, sizeof buffer) != sizeof buffer));
    SHOW(recv(accepted, buffer, sizeof buffer, MSG_WAITALL) + reap(child));
    SHOW((close(client), read(accepted, buffer, 1)));
    SHOW(events_of(accepted));
    SHOW(send(accepted, "x", 1, MSG_NOSIGNAL));
    SHOW((await(accepted, POLLHUP), send(accepted, "x", 1, MSG_NOSIGNAL)));
}

static void datagrams(struct sockaddr_in address) {
    int server = socket(AF_INET, SOCK_DGRAM, 0), client = socket(AF_INET, SOCK_DGRAM, 0);
    socklen_t length = sizeof address;
    bind(server, (void *)&address, length), getsockname(server, (void *)&address, &length);
    SHOW(send(client, "x", 1, 0));
    SHOW(sendto(client, buffer, 70000, 0, (void *)&address, length));
    SHOW(sendto(client, "question", 8, 0, (void *)&address, length) + connect(client, (void *)&address, length));
    SHOW(recvfrom(server, buffer, 4, MSG_TRUNC, (void *)&address, &length));
    TEXT(inet_ntoa(address.sin_addr));
    SHOW(sendto(server, "answer", 6, 0, (void *)&address, length) + read(client, buffer, 99));
}

int main(void) {
    struct sockaddr_in loopback = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
    pairs(SOCK_STREAM), pairs(SOCK_DGRAM), pairs(SOCK_SEQPACKET);
    passing();
    streams(&loopback, sizeof loopback);
    streams(&(struct sockaddr_un){ AF_UNIX, "socket" }, sizeof(struct sockaddr_un));
    datagrams(loopback);
    SHOW(listen(0, 1));
    return unlink("socket");
}
