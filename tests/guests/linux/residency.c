/* Which calls make pages resident, and what /proc then says. No more is locked than any user may lock. */
#include "figures.h"
#include <sys/shm.h>
#include <sys/uio.h>

static char *p;

static void populating(void) {
    GAIN("RssAnon:", private_memory(4 * MIB, MAP_POPULATE));
    GAIN("RssAnon:", private_memory(4 * MIB, MAP_POPULATE | MAP_NONBLOCK));
    GAIN("RssAnon:", p = mmap(NULL, 4 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0));
    SHOW(madvise(p, PAGE, MADV_POPULATE_WRITE));
    p = private_memory(4 * MIB, 0);
    unsigned char present[2];
    GAIN("RssAnon:", SHOW(madvise(p, 2 * MIB, MADV_POPULATE_READ)));
    SHOW((mincore(p + 2 * MIB - PAGE, 2 * PAGE, present), present[0] * 10 + present[1]));
    GAIN("RssAnon:", SHOW(madvise(p, 4 * MIB, MADV_POPULATE_WRITE)));
    GAIN("RssShmem:", shared_memory(4 * MIB, MAP_POPULATE));
    GAIN("RssShmem:", SHOW(madvise(shared_memory(4 * MIB, 0), 4 * MIB, MADV_POPULATE_READ)));

    int fd = open("short", O_RDWR | O_CREAT, 0600);
    unlink("short");
    ftruncate(fd, 4 * MIB);
    GAIN("RssAnon:", p = mmap(NULL, 8 * MIB, RW, MAP_PRIVATE | MAP_POPULATE, fd, 0));
    SHOW(madvise(p, 8 * MIB, MADV_POPULATE_READ));
    SHOW(madvise(p, PAGE, MADV_FREE));
    SHOW(madvise(p, PAGE, MADV_WIPEONFORK));
    SHOW(madvise(p, PAGE, MADV_REMOVE));
    SHOW(mmap(NULL, PAGE, RW, MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0));
}

static void locking(void) {
    GAIN("RssAnon:", p = private_memory(4 * MIB, MAP_LOCKED));
    SHOW(status_kib("VmLck:"));
    SHOW(mapping_kib(p, "Locked:"));
    SHOW(IN_CHILD(_exit(status_kib("VmLck:") != 0)));
    SHOW(madvise(p, PAGE, MADV_DONTNEED));
    SHOW(msync(p, PAGE, MS_INVALIDATE));
    GAIN("RssAnon:", p = mremap(p, 4 * MIB, 6 * MIB, MREMAP_MAYMOVE));
    GAIN("RssAnon:", SHOW(madvise(p, 6 * MIB, MADV_DONTNEED_LOCKED)));
    GAIN("VmLck:", SHOW(munlock(p, 6 * MIB)));
    GAIN("RssAnon:", SHOW(mlock2(p, 6 * MIB, MLOCK_ONFAULT)));
    GAIN("RssAnon:", SHOW(mlock(p + 1, 4 * MIB - 1)));
    mprotect(p + 4 * MIB, 2 * MIB, PROT_NONE);
    SHOW(mlock(p + 4 * MIB, 2 * MIB));
    GAIN("RssAnon:", mprotect(p + 4 * MIB, 2 * MIB, RW));
    SHOW(mlock2(p, PAGE, 2));
    SHOW(mlock(p, 0));
    munmap(p, 6 * MIB);
    SHOW(mlock(p, PAGE));

    SHOW(mlockall(0));
    SHOW(mlockall(MCL_ONFAULT));
    SHOW(mlockall(MCL_FUTURE));
    GAIN("RssAnon:", munmap(private_memory(4 * MIB, 0), 2 * MIB));
    GAIN("RssAnon:", sbrk(2 * MIB));
    SHOW(munlockall() + status_kib("VmLck:"));
    GAIN("RssAnon:", private_memory(4 * MIB, 0));
}

static void limits(void) {
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MIB, MIB });
    /* The limit does not bind one who has CAP_IPC_LOCK. */
    struct { uint32_t version, pid; } header = { 0x20080522 };
    syscall(SYS_capset, &header, (uint32_t[6]){ 0 });
    p = private_memory(2 * MIB, 0);
    SHOW(mlock(p, MIB) + mlock(p, MIB));
    SHOW(mlock(p, 2 * MIB));
    SHOW(private_memory(PAGE, MAP_LOCKED));
    SHOW(mlockall(MCL_CURRENT));
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 });
    SHOW(mlock(p, PAGE));

    setrlimit(RLIMIT_AS, &(struct rlimit){ 200 * MIB, 200 * MIB });
    SHOW(malloc(300 * MIB) == NULL);
    SHOW(malloc(100 * MIB) == NULL);
    SHOW(calloc(100, MIB) == NULL);
}

static void sharing(void) {
    GAIN("RssShmem:", p = memset(shared_memory(8 * MIB, 0), 1, 8 * MIB));
    SHOW(IN_CHILD(SHOW(status_kib("RssShmem:")); memset(p, 2, 4 * MIB); SHOW(mapping_kib(p, "Pss:"))));
    SHOW(mapping_kib(p, "Private_Dirty:"));
    SHOW(figure_after("/proc/self/smaps_rollup", "", "Pss_Shmem:"));
    GAIN("RssShmem:", SHOW(madvise(p, 2 * MIB, MADV_REMOVE)));
    SHOW(p[0] * 10 + p[2 * MIB]);
    GAIN("RssShmem:", madvise(p, 8 * MIB, MADV_DONTNEED));
    SHOW(((char *)mremap(p + 6 * MIB, 0, PAGE, MREMAP_MAYMOVE))[0]);

    int id = shmget(IPC_PRIVATE, 4 * MIB, 0600);
    GAIN("RssShmem:", p = memset(shmat(id, NULL, 0), 1, 4 * MIB));
    shmctl(id, IPC_RMID, NULL);
    GAIN("VmRSS:", shmdt(p));

    int fd = memfd_create("pages", 0);
    ftruncate(fd, 6 * MIB);
    GAIN("RssShmem:", p = memset(mmap(NULL, 6 * MIB, RW, MAP_SHARED, fd, 0), 1, 6 * MIB));
    GAIN("RssShmem:", ftruncate(fd, 4 * MIB));
    GAIN("RssShmem:", SHOW(madvise(p, 2 * MIB, MADV_REMOVE)));
    char bytes[2];
    SHOW((pread(fd, bytes, 2, 2 * MIB - 1), bytes[0] * 10 + bytes[1]));
}

static void sizes(void) {
    munmap(private_memory(MIB, 0), MIB);
    GAIN("VmPeak:", munmap(private_memory(64 * MIB, 0), 64 * MIB));
    GAIN("VmData:", p = private_memory(100 * MIB, 0));
    GAIN("VmPeak:", p = mremap(p, 100 * MIB, 200 * MIB, MREMAP_MAYMOVE));
    GAIN("VmData:", mprotect(p, 50 * MIB, PROT_READ));
    GAIN("VmData:", shared_memory(10 * MIB, 0));
    SHOW(status_kib("VmSwap:"));

    /* A mapping of its own, between two others that differ from it. */
    p = private_memory(8 * MIB + 2 * PAGE, 0) + PAGE;
    mprotect(p - PAGE, PAGE, PROT_NONE);
    mprotect(p + 8 * MIB, PAGE, PROT_NONE);
    GAIN("VmHWM:", memset(p, 1, 8 * MIB); madvise(p, 4 * MIB, MADV_DONTNEED));
    SHOW(IN_CHILD(SHOW(mapping_kib(p, "Pss:")); SHOW(mapping_kib(p, "Shared_Dirty:")); SHOW(rounded_mib(status_kib("VmHWM:") - status_kib("VmRSS:")))));
    char *moved = mremap(p, 8 * MIB, 8 * MIB, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    SHOW(p[4 * MIB] * 10 + moved[4 * MIB]);
}

static void another_process(void) {
    static char text[] = "the parent's";
    char copy[16] = "";
    pid_t child = SPAWN(pause());
    struct iovec whole = { text, sizeof text }, halves[] = { { copy, 4 }, { copy + 4, 12 } };
    SHOW(process_vm_writev(child, &(struct iovec){ "THE", 3 }, 1, &whole, 1, 0));
    SHOW(process_vm_readv(child, halves, 2, &whole, 1, 0));
    TEXT(copy);
    TEXT(text);
    SHOW(process_vm_readv(child, halves, 2, &(struct iovec){ BAD, 4 }, 1, 0));
    kill(child, SIGKILL);
    reap(child);
}

static void set(const char *path, const char *text) {
    char line[32] = "";
    SHOW(write(open(path, O_WRONLY), text, strlen(text)));
    IN_CHILD(read(open(path, O_RDONLY), line, sizeof line - 1); TEXT(line));
}

static void settings(void) {
    set("/proc/self/oom_score_adj", "1000\n");
    set("/proc/self/oom_score_adj", "1001");
    set("/proc/self/coredump_filter", "0x3f");
    dup2(open("guest", O_RDONLY), 20);
    lseek(20, 77, SEEK_SET);
    SHOW(figure_after("/proc/self/fdinfo/20", "", "pos:"));
    long before = status_kib("\nvoluntary_ctxt_switches:");
    for (int i = 0; i < 5; i++) usleep(1000);
    SHOW(status_kib("\nvoluntary_ctxt_switches:") - before >= 5);
}

int main(int argc, char **argv) {
    /* Huge pages would round Linux's figures up. */
    syscall(SYS_prctl, PR_SET_THP_DISABLE, 1, 0, 0, 0);
    if (argc > 1) {
        private_memory(4 * MIB, 0);
        GAIN("RssAnon:", SHOW(mlockall(MCL_CURRENT)));
        return 0;
    }
    void (*parts[])(void) = { populating, locking, limits, sharing, sizes, another_process, settings };
    for (int i = 0; i < sizeof parts / sizeof *parts; i++) SHOW(IN_CHILD(parts[i]()));
}
