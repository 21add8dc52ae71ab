/* Socket options, what they change, and calls that move several messages, all between guests. */
#include "check.h"
#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

static char buffer[3 << 20];
static struct sockaddr_in6 address;
static socklen_t length;
static int client, server;

static int get(int fd, int level, int name) {
    int value = -9;
    return getsockopt(fd, level, name, &value, &(socklen_t){ sizeof value }) ?: value;
}

static int set(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value) ?: get(fd, level, name);
}

/* A socket at a new port of loopback, whose address is left in `address`. */
static int bound(int family, int kind) {
    int fd = socket(family, kind, 0);
    address = (struct sockaddr_in6){ AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    if (family == AF_INET) *(struct sockaddr_in *)&address = (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
    bind(fd, (void *)&address, length = sizeof address);
    getsockname(fd, (void *)&address, &length);
    return fd;
}

static void connect_pair(int family) {
    int listener = bound(family, SOCK_STREAM);
    listen(listener, 1);
    connect(client = socket(family, SOCK_STREAM, 0), (void *)&address, length);
    server = accept(listener, NULL, NULL);
    close(listener);
}

static void values(void) {
    int tcp = socket(AF_INET, SOCK_STREAM, 0), udp = socket(AF_INET6, SOCK_DGRAM, 0), local = socket(AF_UNIX, SOCK_STREAM, 0);
    SHOW(get(tcp, IPPROTO_IP, IP_TTL));
    SHOW(set(tcp, IPPROTO_IP, IP_TTL, 9));
    SHOW(set(tcp, IPPROTO_IP, IP_TTL, -1));
    SHOW(set(tcp, IPPROTO_IP, IP_TTL, 256));
    SHOW(get(tcp, IPPROTO_TCP, TCP_MAXSEG));
    SHOW(get(tcp, IPPROTO_TCP, TCP_KEEPIDLE));
    SHOW(get(tcp, IPPROTO_TCP, TCP_KEEPINTVL));
    SHOW(get(tcp, IPPROTO_TCP, TCP_KEEPCNT));
    SHOW(set(tcp, IPPROTO_TCP, TCP_KEEPIDLE, 0));
    SHOW(set(tcp, IPPROTO_TCP, TCP_NODELAY, 5));
    SHOW(set(tcp, IPPROTO_TCP, TCP_FASTOPEN, 5));
    SHOW(set(tcp, SOL_SOCKET, SO_SNDBUF, 1));
    SHOW(set(tcp, SOL_SOCKET, SO_RCVBUF, 50000));
    SHOW(get(tcp, SOL_SOCKET, SO_SNDLOWAT));
    SHOW(set(tcp, SOL_SOCKET, SO_TYPE, 1));
    SHOW(set(tcp, SOL_SOCKET, -1, 1));
    SHOW(set(tcp, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    SHOW(get(tcp, -1, 1));
    SHOW(setsockopt(tcp, SOL_SOCKET, SO_KEEPALIVE, buffer, 1));
    SHOW(setsockopt(tcp, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 0, 1000000 }, sizeof(struct timeval)));
    SHOW(get(udp, IPPROTO_IPV6, IPV6_UNICAST_HOPS));
    SHOW(get(udp, IPPROTO_IPV6, IPV6_MULTICAST_HOPS));
    SHOW(setsockopt(udp, IPPROTO_IP, IP_MULTICAST_TTL, "\3", 1) ?: get(udp, IPPROTO_IP, IP_MULTICAST_TTL));
    SHOW(set(udp, IPPROTO_TCP, TCP_NODELAY, 1));
    SHOW(set(local, IPPROTO_TCP, TCP_NODELAY, 1));
    struct ucred peer;
    SHOW((getsockopt(local, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }), peer.uid));
    SHOW(socket(-1, SOCK_STREAM, 0));
    SHOW(socket(AF_INET, SOCK_STREAM, -1));
    SHOW(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP));
    SHOW(socket(AF_UNIX, SOCK_RDM, 0));
    SHOW(accept(udp, NULL, NULL));
}

static void connections(int family) {
    connect_pair(family);
    SHOW(get(client, IPPROTO_TCP, TCP_MAXSEG) > 1000);
    SHOW(get(client, IPPROTO_TCP, TCP_INFO) & 0xff);
    write(server, "ab", 2);
    pid_t writer = SPAWN(usleep(20000); write(server, "cd", 2));
    SHOW(recv(client, buffer, 4, MSG_PEEK | MSG_WAITALL) + reap(writer));
    shutdown(server, SHUT_WR);
    SHOW(recv(client, buffer, 9, MSG_PEEK | MSG_WAITALL));
    SHOW(get(client, IPPROTO_TCP, TCP_INFO) & 0xff);

    connect_pair(family);
    setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    close(server);
    SHOW(read(client, buffer, 1));
    SHOW(read(client, buffer, 1));
    SHOW(send(client, "x", 1, MSG_NOSIGNAL));
    SHOW(getpeername(client, (void *)&address, &length));

    int listener = bound(family, SOCK_STREAM);
    listen(listener, 1);
    SHOW(bind(socket(family, SOCK_STREAM, 0), (void *)&address, length));
    connect(client = socket(family, SOCK_STREAM, 0), (void *)&address, length);
    poll(&(struct pollfd){ listener, POLLIN }, 1, -1);
    close(listener);
    SHOW(read(client, buffer, 1));
}

static void message_sizes(int kind) {
    int pair[2], unread;
    socketpair(AF_UNIX, kind | SOCK_NONBLOCK, 0, pair);
    SHOW(send(pair[0], buffer, sizeof buffer, 0));
    set(pair[0], SOL_SOCKET, SO_SNDBUF, 5000);
    SHOW(send(pair[0], buffer, 9969, 0));
    SHOW(send(pair[0], buffer, 9968, 0));
    SHOW((ioctl(pair[0], SIOCOUTQ, &unread), unread >= 9968));
    SHOW(recv(pair[1], buffer, 1, MSG_TRUNC));
    SHOW((ioctl(pair[0], SIOCOUTQ, &unread), unread));
}

static void batches(int family) {
    struct iovec parts[3] = { { buffer, 1 }, { buffer, 2 }, { buffer, 3 } };
    struct mmsghdr list[3] = {};
    for (int i = 0; i < 3; i++) list[i].msg_hdr = (struct msghdr){ .msg_iov = &parts[i], .msg_iovlen = 1 };
    server = bound(family, SOCK_DGRAM);
    connect(client = socket(family, SOCK_DGRAM, 0), (void *)&address, length);
    SHOW(recvmmsg(server, list, 3, MSG_DONTWAIT, NULL));
    SHOW(sendmmsg(client, list + 1, 2, 0));
    pid_t writer = SPAWN(usleep(20000); write(client, "z", 1));
    SHOW(recvmmsg(server, list, 3, 0, NULL) + reap(writer));
    for (int i = 0; i < 3; i++) printf("%u bytes, flags %x\n", list[i].msg_len, list[i].msg_hdr.msg_flags);
    SHOW(write(client, "a", 1) + recvmmsg(server, list, 3, MSG_WAITFORONE, NULL));
    SHOW(write(client, "a", 1) + recvmmsg(server, list, 3, 0, &(struct timespec){ 0, 0 }));
    SHOW(recvmmsg(server, list, 3, 0, &(struct timespec){ 0, -1 }));
    SHOW(write(client, buffer, 65527));
}

/* An IPv6 socket at "any" address serves IPv4 too. */
static void both_families(void) {
    char text[INET6_ADDRSTRLEN];
    server = socket(AF_INET6, SOCK_STREAM, 0);
    set(server, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    listen(server, 1);
    getsockname(server, (void *)&address, &(socklen_t){ sizeof address });
    SHOW(set(server, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    struct sockaddr_in ipv4 = { AF_INET, address.sin6_port, { htonl(INADDR_LOOPBACK) } };
    SHOW(bind(socket(AF_INET, SOCK_STREAM, 0), (void *)&ipv4, sizeof ipv4));
    SHOW(connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&ipv4, sizeof ipv4));
    accept(server, (void *)&address, &(socklen_t){ sizeof address });
    TEXT(inet_ntop(AF_INET6, &address.sin6_addr, text, sizeof text));
}

int main(void) {
    values();
    connections(AF_INET), connections(AF_INET6);
    message_sizes(SOCK_DGRAM), message_sizes(SOCK_SEQPACKET);
    batches(AF_INET), batches(AF_INET6);
    both_families();
}
