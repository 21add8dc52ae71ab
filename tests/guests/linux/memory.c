#include "check.h"
#include <sys/shm.h>

#define PAGE 4096
#define RW (PROT_READ | PROT_WRITE)
static char *anonymous(size_t size, int flags) { return mmap(NULL, size, RW, flags | MAP_ANONYMOUS, -1, 0); }

static void mappings(void) {
    volatile char *p = anonymous(4 * PAGE, MAP_PRIVATE);
    char *start = (char *)p;
    p[0] = 1, p[PAGE] = 2, p[3 * PAGE] = 4;
    SHOW(mmap(start, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    SHOW(mmap(NULL, 0, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    SHOW(mmap(NULL, -1L, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    SHOW(munmap(start + 1, PAGE));
    SHOW((madvise(start, PAGE, MADV_DONTNEED), p[0]));
    SHOW(mprotect(start + PAGE, PAGE, PROT_READ));
    SHOW(IN_CHILD(p[PAGE] = 9));
    SHOW((munmap(start + 2 * PAGE, PAGE), mprotect(start, 4 * PAGE, RW)));
    SHOW(IN_CHILD(_exit(p[2 * PAGE])));
    SHOW(mremap(start + PAGE, PAGE, 3 * PAGE, 0));
    SHOW((p = mremap(start + PAGE, PAGE, 300 * PAGE, MREMAP_MAYMOVE), p[0] * 10 + p[299 * PAGE]));
    SHOW(msync(start + PAGE, PAGE, MS_ASYNC));
    char *end = sbrk(3 * PAGE);
    end[2 * PAGE] = 5;
    SHOW((sbrk(-3 * PAGE), sbrk(3 * PAGE), end[2 * PAGE]));
}

static void sharing(void) {
    volatile char *private = anonymous(PAGE, MAP_PRIVATE), *shared = anonymous(PAGE, MAP_SHARED);
    volatile char *wiped = anonymous(PAGE, MAP_PRIVATE);
    *private = *wiped = 1;
    madvise((char *)wiped, PAGE, MADV_WIPEONFORK);
    SHOW(IN_CHILD(*private = 2; *shared = 3; _exit(*wiped)));
    SHOW(*private * 100 + *shared * 10 + *wiped);
    int id = shmget(IPC_PRIVATE, 10000, 0600);
    char *segment = shmat(id, NULL, 0);
    SHOW(IN_CHILD(strcpy(shmat(id, NULL, 0), "from the child")));
    SHOW(shmctl(id, IPC_RMID, NULL));
    TEXT(segment);
    SHOW(shmdt(segment));
    SHOW(shmat(id, NULL, 0));
}

static void files(int fd) {
    char text[9] = "";
    write(fd, "original", 8);
    volatile char *shared = mmap(NULL, 2 * PAGE, RW, MAP_SHARED, fd, 0), *copy = mmap(NULL, PAGE, RW, MAP_PRIVATE, fd, 0);
    shared[0] = 'O';
    TEXT((pread(fd, text, 8, 0), text));
    shared[1] = 'R';
    pwrite(fd, "IG", 2, 2);
    TEXT((char *)copy);
    copy[4] = 'I';
    SHOW(IN_CHILD(shared[7] = 'L'));
    TEXT((pread(fd, text, 8, 0), text));
    SHOW(IN_CHILD(shared[PAGE] = 1));
    SHOW((ftruncate(fd, 2 * PAGE), shared[PAGE] = 7));
    SHOW((ftruncate(fd, 4), shared[5]));
    SHOW(IN_CHILD(_exit(shared[PAGE])));
    shared[3] = '!';
    munmap((char *)shared, 2 * PAGE);
    SHOW(pread(fd, text, 8, 0));
    TEXT(text);
}

static int recurse(int depth) {
    volatile char frame[4000];
    frame[0] = 1;
    return depth ? recurse(depth - 1) + frame[0] : 0;
}

int main(void) {
    mappings();
    sharing();
    files(open("mapped", O_RDWR | O_CREAT | O_TRUNC, 0600));
    files(memfd_create("scratch", 0));
    SHOW(mmap(NULL, PAGE, RW, MAP_SHARED, open("mapped", O_RDONLY), 0));
    SHOW(IN_CHILD(recurse(1 << 30)));
    SHOW(IN_CHILD(setrlimit(RLIMIT_STACK, &(struct rlimit){ 64 << 20, 64 << 20 }); recurse(8000)));
    return unlink("mapped");
}
