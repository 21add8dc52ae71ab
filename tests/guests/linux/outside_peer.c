/* `guest peer SCENE FAMILY COMMAND...` sets up a socket on this machine, and runs COMMAND with its port as a last
   argument. `guest client SCENE FAMILY PORT` talks to that socket, and prints what it sees. */
#include "check.h"
#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

static union { struct sockaddr any; struct sockaddr_in ipv4; struct sockaddr_in6 ipv6; struct sockaddr_un local; } address, other;
static socklen_t length;
static char buffer[2000];

static void set_address(int family, int port) {
    if (family == AF_INET) address.ipv4 = (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
    if (family == AF_INET6) address.ipv6 = (struct sockaddr_in6){ AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT };
    if (family == AF_UNIX) address.local = (struct sockaddr_un){ AF_UNIX, "peer.socket" };
    length = family == AF_INET ? sizeof address.ipv4 : family == AF_INET6 ? sizeof address.ipv6 : sizeof address.local;
}

static void await(int fd, int events) {
    poll(&(struct pollfd){ fd, events }, 1, -1);
}

/* The peer's backlog is full, so a connection is pending until the client creates the file "go". */
static void pending_client(int fd) {
    fcntl(fd, F_SETFL, O_NONBLOCK);
    SHOW(connect(fd, &address.any, length));
    SHOW(connect(fd, &address.any, length));
    SHOW(getpeername(fd, &other.any, &(socklen_t){ sizeof other }));
    SHOW(events_of(fd));
    SHOW(write(fd, "x", 1));
    SHOW(read(fd, buffer, 1));
    creat("go", 0600);
    await(fd, POLLOUT);
    SHOW(getpeername(fd, &other.any, &(socklen_t){ sizeof other }) ?: memcmp(&other, &address, length));
    SHOW(connect(fd, &address.any, length));
    SHOW(connect(fd, &address.any, length));
    fcntl(fd, F_SETFL, 0);
    write(fd, "x", 1);
    SHOW(recv(fd, buffer, 4, MSG_PEEK | MSG_WAITALL));
    SHOW(read(fd, buffer, 9));
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    close(fd);
}

static int pending_peer(int fd) {
    while (unlink("go")) usleep(10000);
    accept(fd, NULL, NULL);
    fd = accept(fd, NULL, NULL);
    read(fd, buffer, 1);
    write(fd, "ab", 2), usleep(50000), write(fd, "cd", 2);
    return read(fd, buffer, 1) < 0 && errno == ECONNRESET;
}

static void datagram_client(int fd) {
    struct iovec part = { buffer, 10 };
    struct mmsghdr list[2] = { { { .msg_iov = &part, .msg_iovlen = 1 } }, { { .msg_iov = &part, .msg_iovlen = 1 } } };
    SHOW(sendto(fd, "hello", 5, 0, &address.any, length));
    SHOW(recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC));
    SHOW(recvfrom(fd, buffer, 10, MSG_TRUNC, &other.any, &(socklen_t){ sizeof other }));
    SHOW(memcmp(&other, &address, length));
    TEXT(buffer);
    SHOW(connect(fd, &address.any, length));
    SHOW(write(fd, "more", 4));
    SHOW(recvmmsg(fd, list, 2, 0, NULL));
    for (int i = 0; i < 2; i++) printf("%u bytes, flags %x\n", list[i].msg_len, list[i].msg_hdr.msg_flags);
    SHOW(connect(fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)));
    SHOW(write(fd, "x", 1));
}

static int datagram_peer(int fd) {
    char text[1500] = "greeting";
    int heard = recvfrom(fd, buffer, sizeof buffer, 0, &other.any, &length);
    sendto(fd, text, sizeof text, 0, &other.any, length);
    heard += read(fd, buffer, sizeof buffer);
    sendto(fd, text, 3, 0, &other.any, length), usleep(20000), sendto(fd, text, 30, 0, &other.any, length);
    return heard == 9;
}

static void identity_client(int fd) {
    struct ucred peer;
    SHOW(connect(fd, &address.any, length));
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer });
    printf("the peer has a pid %d, and is this user %d\n", peer.pid > 0, peer.uid == geteuid() && peer.gid == getegid());
}

int main(int count, char **arguments) {
    int is_pending = !strcmp(arguments[2], "pending"), is_datagram = !strcmp(arguments[2], "datagram");
    int family = !strcmp(arguments[3], "ipv4") ? AF_INET : !strcmp(arguments[3], "ipv6") ? AF_INET6 : AF_UNIX;
    int fd = socket(family, (is_datagram ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC, 0);
    if (!strcmp(arguments[1], "client")) {
        set_address(family, atoi(arguments[4]));
        (is_pending ? pending_client : is_datagram ? datagram_client : identity_client)(fd);
        return 0;
    }
    unlink("peer.socket");
    set_address(family, 0);
    if (bind(fd, &address.any, length)) return perror("bind"), 1;
    getsockname(fd, &address.any, &length);
    listen(fd, 0);
    if (is_pending) connect(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), &address.any, length), await(fd, POLLIN);

    char *command[count];
    memcpy(command, arguments + 4, (count - 4) * sizeof *command);
    asprintf(&command[count - 4], "%d", ntohs(address.ipv4.sin_port));
    command[count - 3] = NULL;
    pid_t child = SPAWN(execvp(command[0], command));
    int is_satisfied = is_pending ? pending_peer(fd) : is_datagram ? datagram_peer(fd) : 1;
    return reap(child) || !is_satisfied;
}
