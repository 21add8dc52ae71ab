/* Uses 24 MiB of the kind of memory that the first argument names. */
#include "figures.h"
#include <sys/shm.h>

#define SIZE (24 * MIB)
#define KIND(name) (strcmp(argv[1], name) == 0)

__attribute__((noinline)) static char *map_file(int fd) {
    ftruncate(fd, SIZE);
    return mmap(NULL, SIZE, RW, MAP_SHARED, fd, 0);
}

__attribute__((noinline)) static void fill(volatile char *pages) {
    for (long at = 0; at < SIZE; at += PAGE) pages[at] = 1;
}

/* A child and its parent fill the same pages, which are then given up. */
static void fill_twice(char *pages) {
    IN_CHILD(fill(pages));
    fill(pages);
    munmap(pages, SIZE);
}

__attribute__((noinline)) static void use(char **argv) {
    static char block[64 << 10];
    if (KIND("anonymous")) fill_twice(shared_memory(SIZE, 0));
    if (KIND("system-v")) {
        int id = shmget(IPC_PRIVATE, SIZE, 0600);
        char *pages = shmat(id, NULL, 0);
        shmctl(id, IPC_RMID, NULL);
        fill_twice(pages);
    }
    if (KIND("memfd") || KIND("memfd-written")) {
        int fd = memfd_create("pages", 0);
        for (long at = 0; KIND("memfd-written") && at < SIZE; at += sizeof block) write(fd, block, sizeof block);
        if (KIND("memfd")) fill_twice(map_file(fd));
        close(fd);
    }
    if (KIND("populated")) munmap(private_memory(SIZE, MAP_POPULATE), SIZE);
}

int main(int argc, char **argv) {
    /* The second round fits only if the first has given its pages back. */
    use(argv);
    use(argv);
    puts("survived");
}
