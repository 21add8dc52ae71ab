/* Two processes that fill the same 8 MiB of shared memory, which each maps for itself. The first also fills 16 MiB that
   the second does not inherit. With "again", one process only starts its program a second time. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)
#define BOARD_FD 9

char untouched[64 * MIB];

static void *map(size_t size, int flags, int fd) { return mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0); }
static void fill_board(void) { memset(map(8 * MIB, MAP_SHARED, BOARD_FD), 1, 8 * MIB); }
static void *map_secret(void) { return map(16 * MIB, MAP_PRIVATE | MAP_ANONYMOUS, -1); }
static void fill_secret(char *secret) { memset(secret, 1, 16 * MIB); }

int main(int argc, char **argv) {
    const char *role = argc > 1 ? argv[1] : "first";
    if (strcmp(role, "again") == 0) execl(argv[0], argv[0], "idle", NULL);
    if (strcmp(role, "second") == 0) {
        fill_board();
        sleep(1);
    }
    if (strcmp(role, "first") == 0) {
        dup2(memfd_create("board", 0), BOARD_FD);
        ftruncate(BOARD_FD, 8 * MIB);
        char *secret = map_secret();
        madvise(secret, 16 * MIB, MADV_DONTFORK);
        if (fork() == 0) {
            sleep(1);
            execl(argv[0], argv[0], "second", NULL);
        }
        fill_secret(secret);
        fill_board();
        wait(NULL);
    }
}
