/* Preloaded into debuginfod, which otherwise listens on every interface and has no option against that. */
#include <arpa/inet.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t size) {
    struct sockaddr_storage local;
    memcpy(&local, address, size);
    if (local.ss_family == AF_INET)
        inet_pton(AF_INET, "127.0.0.1", &((struct sockaddr_in *)&local)->sin_addr);
    if (local.ss_family == AF_INET6)
        inet_pton(AF_INET6, "::ffff:127.0.0.1", &((struct sockaddr_in6 *)&local)->sin6_addr);
    return syscall(SYS_bind, socket, &local, size);
}
