/* Moving data between files without reading it: sendfile, copy_file_range, splice, tee and vmsplice. */
#include "check.h"
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

static char buffer[100000];
static int first[2], second[2], pair[2];

static const char *contents(int fd) {
    long count = read(fd, buffer, 99);
    buffer[count < 0 ? 0 : count] = 0;
    return buffer;
}

static int scratch(void) { return open(".", O_TMPFILE | O_RDWR, 0600); }

static void files(void) {
    int from = scratch(), to = scratch();
    off_t at = 0, target = 0;
    ftruncate(from, 5 << 20);
    SHOW(sendfile(to, from, &at, 6 << 20) + at);
    SHOW(sendfile(to, from, NULL, 3 << 20) + lseek(from, 0, SEEK_CUR));
    SHOW((at = 1, copy_file_range(from, &at, to, &target, 5 << 20, 0) + at + target));
    SHOW((at = 0, target = 5, copy_file_range(from, &at, from, &target, 6, 0)));
    SHOW(copy_file_range(from, &at, from, &target, 5, 0));
    SHOW(copy_file_range(open(".", O_RDONLY), NULL, to, NULL, 1, 0));
    fcntl(to, F_SETFL, O_APPEND);
    SHOW(copy_file_range(from, NULL, to, NULL, 1, 0));
    SHOW(sendfile(to, from, NULL, 1));
    SHOW(splice(from, NULL, scratch(), NULL, 1, 0));
}

static void splices(void) {
    int file = scratch();
    off_t at = 2;
    write(first[1], "hello world", 11);
    SHOW(tee(first[0], second[1], 5, 0));
    SHOW(splice(first[0], NULL, second[1], NULL, 6, 0));
    TEXT(contents(second[0]));
    SHOW(splice(first[0], &at, file, NULL, 9, 0));
    SHOW(splice(first[0], NULL, first[1], NULL, 9, 0));
    SHOW(splice(first[0], NULL, second[0], NULL, 9, 0));
    SHOW(splice(first[0], NULL, file, NULL, 9, 0x100));
    SHOW(splice(first[0], NULL, pair[0], &at, 9, 0));
    SHOW(tee(first[0], file, 9, 0));
    SHOW(splice(first[0], NULL, file, &at, 99, 0) * 100 + at + lseek(file, 0, SEEK_CUR));
    SHOW(splice(first[0], NULL, file, NULL, 9, SPLICE_F_NONBLOCK));
    SHOW(tee(first[0], second[1], 9, SPLICE_F_NONBLOCK));

    SHOW((at = 3, splice(file, &at, first[1], NULL, 99, 0)));
    SHOW(splice(first[0], NULL, pair[0], NULL, 99, 0));
    SHOW(splice(pair[1], NULL, second[1], NULL, 99, 0));
    TEXT(contents(second[0]));

    pid_t child = SPAWN(usleep(5000); write(first[1], "late", 4));
    SHOW(splice(first[0], NULL, second[1], NULL, 99, 0) + reap(child));
    TEXT(contents(second[0]));

    /* What a full or a broken target does not take stays in the source. */
    write(second[1], buffer, 65536);
    write(pair[0], "kept", 4);
    write(first[1], "stays", 5);
    SHOW(splice(pair[1], NULL, second[1], NULL, 99, SPLICE_F_NONBLOCK));
    SHOW(splice(first[0], NULL, second[1], NULL, 99, SPLICE_F_NONBLOCK));
    close(second[0]);
    SHOW(splice(pair[1], NULL, second[1], NULL, 99, 0));
    TEXT(contents(pair[1]));
    TEXT(contents(first[0]));
}

static void memory(void) {
    SHOW(vmsplice(first[1], (struct iovec[]){ { "from ", 5 }, { "memory", 7 } }, 2, 0));
    SHOW(vmsplice(first[0], &(struct iovec){ buffer, 99 }, 1, 0));
    TEXT(buffer);
    SHOW(vmsplice(first[0], &(struct iovec){ buffer, 99 }, 1, SPLICE_F_NONBLOCK));
    SHOW(vmsplice(pair[0], &(struct iovec){ buffer, 99 }, 1, 0));
    SHOW(vmsplice(first[1], &(struct iovec){ BAD, 99 }, 1, 0));
    close(first[1]);
    SHOW(splice(first[0], NULL, pair[0], NULL, 9, 0));
}

int main(void) {
    signal(SIGPIPE, SIG_IGN);
    pipe(first);
    pipe(second);
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    files();
    splices();
    memory();
}
