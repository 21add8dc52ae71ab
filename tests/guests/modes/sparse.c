/* Maps 1 GiB and writes to 8 MiB of it, then gives pages back in each way there is. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (1L << 20)
static void touch(volatile char *start, long bytes) { for (long at = 0; at < bytes; at += 4096) start[at] = 1; }

int main(void) {
    char *area = mmap(NULL, 1024 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), sum = 0;
    for (long at = 100 * MIB; at < 200 * MIB; at += 4096) sum += area[at];
    touch(area, 5 * MIB);
    read(open("/dev/zero", O_RDONLY), area + 500 * MIB, 2 * MIB);
    touch(sbrk(MIB), MIB);
    area = mremap(area, 600 * MIB, 600 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)(1L << 40));
    madvise(area, 5 * MIB, MADV_DONTNEED);
    sbrk(-MIB);
    munmap(area, 600 * MIB);
    return sum;
}
