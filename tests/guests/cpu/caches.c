/* Prints the caches as each source describes them on an Intel CPU. glibc's answers come from leaf 2. */
#include <cpuid.h>
#include <stdio.h>
#include <unistd.h>

static void show(const char *source, int level, const char *contents, long bytes, long ways, long line) {
    printf("%s: L%d %s, %ld KiB, ", source, level, contents, bytes / 1024);
    if (ways > 0) printf("%ld ways, ", ways);
    printf("lines of %ld\n", line);
}

static void ask_glibc(void) {
    show("glibc", 1, "data", sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL1_DCACHE_ASSOC),
         sysconf(_SC_LEVEL1_DCACHE_LINESIZE));
    /* glibc does not keep this cache's ways. */
    show("glibc", 1, "instructions", sysconf(_SC_LEVEL1_ICACHE_SIZE), 0, sysconf(_SC_LEVEL1_ICACHE_LINESIZE));
    show("glibc", 2, "unified", sysconf(_SC_LEVEL2_CACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_ASSOC),
         sysconf(_SC_LEVEL2_CACHE_LINESIZE));
    show("glibc", 3, "unified", sysconf(_SC_LEVEL3_CACHE_SIZE), sysconf(_SC_LEVEL3_CACHE_ASSOC),
         sysconf(_SC_LEVEL3_CACHE_LINESIZE));
}

/* The functions of <cpuid.h> fail for a leaf beyond the highest. */
static void ask_leaf_4(void) {
    static const char *const contents[] = {NULL, "data", "instructions", "unified"};
    unsigned eax, ebx, ecx, edx;
    for (int index = 0; __get_cpuid_count(4, index, &eax, &ebx, &ecx, &edx) && (eax & 31) != 0; index++) {
        long ways = (ebx >> 22) + 1;
        long partitions = (ebx >> 12 & 0x3ff) + 1;
        long line = (ebx & 0xfff) + 1;
        long sets = ecx + 1;
        show("leaf 4", eax >> 5 & 7, contents[eax & 3], ways * partitions * line * sets, ways, line);
    }
}

static void ask_extended_leaf(void) {
    static const int ways[16] = {[1] = 1, [2] = 2, [4] = 4, [6] = 8, [8] = 16};
    unsigned eax, ebx, ecx, edx;
    if (__get_cpuid(0x80000006, &eax, &ebx, &ecx, &edx))
        show("leaf 0x80000006", 2, "unified", (ecx >> 16) * 1024L, ways[ecx >> 12 & 15], ecx & 0xff);
}

static void ask_amds_leaf(unsigned leaf) {
    unsigned eax, ebx, ecx, edx;
    const char *state = "absent";
    if (__get_cpuid_count(leaf, 0, &eax, &ebx, &ecx, &edx)) state = eax | ebx | ecx | edx ? "filled" : "empty";
    printf("leaf %#x: %s\n", leaf, state);
}

int main(void) {
    ask_glibc();
    ask_leaf_4();
    ask_extended_leaf();
    ask_amds_leaf(0x80000005);
    ask_amds_leaf(0x8000001d);
}
