/* Loads, stores and jumps to addresses that are not mapped, and prints how many did not fault as they should.
   The addresses are a live page's with one bit changed, random ones, and those of the maps file that is named. */
#define _GNU_SOURCE
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, RANDOM_ADDRESSES = 2000, MOST_MAPPINGS = 4096 };
#define USER_END (1ull << 47)

static sigjmp_buf back;
static long tried, wrong;

static void on_fault(int signal) { siglongjmp(back, signal); }

static void load_byte(uint64_t at) { __asm__ volatile("movb (%0), %%al" : : "r"(at) : "rax"); }
static void load_word(uint64_t at) { __asm__ volatile("movq (%0), %%rax" : : "r"(at) : "rax"); }
static void load_vector(uint64_t at) { __asm__ volatile("movups (%0), %%xmm0" : : "r"(at) : "xmm0"); }
static void load_float(uint64_t at) { __asm__ volatile("addsd (%0), %%xmm0" : : "r"(at) : "xmm0"); }
/* Neighbours share one check. */
static void load_neighbours(uint64_t at) {
    __asm__ volatile("movq (%0), %%rax; addq -64(%0), %%rax; addq 64(%0), %%rax" : : "D"(at) : "rax");
}
static void store_word(uint64_t at) { __asm__ volatile("movq $-1, (%0)" : : "r"(at) : "memory"); }
static void store_neighbours(uint64_t at) { __asm__ volatile("movq $-1, (%0); movq $-1, 8(%0)" : : "r"(at) : "memory"); }
static void store_locked(uint64_t at) { __asm__ volatile("lock incb (%0)" : : "r"(at) : "memory"); }
static void jump(uint64_t at) { ((void (*)(void))at)(); }

static void (*const accesses[])(uint64_t) = {load_byte,  load_word,        load_vector,  load_float, load_neighbours,
                                             store_word, store_neighbours, store_locked, jump};
enum { ACCESSES = sizeof accesses / sizeof *accesses };

static int is_mapped(uint64_t at) { return at < USER_END && !(msync((void *)(at & -PAGE), 1, MS_ASYNC) && errno == ENOMEM); }

static void expect_fault(void (*access)(uint64_t), uint64_t at) {
    tried++;
    if (sigsetjmp(back, 1) == SIGSEGV) return;
    access(at);
    if (wrong++ < 10) printf("no fault at %#lx\n", at);
}

static void try_address(uint64_t at) {
    const uint64_t vsyscall_page = 0xffffffffff600000;
    uint64_t stack = (uint64_t)&at;
    /* The stack would grow to meet an access below it. */
    if (is_mapped(at) || stack - at < 16 << 20 || (at & -PAGE) == vsyscall_page) return;
    for (int i = 0; i < ACCESSES; i++) expect_fault(accesses[i], at);
}

static void report(const char *name, long fewest) {
    printf("%s: %ld wrong%s\n", name, wrong, tried < fewest * ACCESSES ? ", but too few were tried" : "");
    tried = wrong = 0;
}

/* The page is the guest's own, whatever the host has there. */
static void use_fixed_page(uint64_t at) {
    volatile char *page = mmap((void *)at, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (page != (void *)at) return;
    for (int i = 0; i < PAGE; i++) wrong += page[i] != 0, page[i] = -1;
    for (int i = 0; i < PAGE; i++) wrong += page[i] != -1;
    munmap((void *)page, PAGE);
    tried += ACCESSES;
}

int main(int count, char **arguments) {
    static uint64_t starts[MOST_MAPPINGS], ends[MOST_MAPPINGS];
    char *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t live = (uint64_t)pages + PAGE, random = 1;
    FILE *maps = fopen(arguments[1], "r");
    int mappings = 0;

    while (mappings < MOST_MAPPINGS && fscanf(maps, "%lx-%lx%*[^\n]", &starts[mappings], &ends[mappings]) == 2) mappings++;
    signal(SIGSEGV, on_fault);
    memset(pages, 1, 3 * PAGE);

    for (int bit = 12; bit < 64; bit++) {
        for (int i = 0; i < ACCESSES - 1; i++) accesses[i](live + 128);
        try_address(live + 128 ^ 1ull << bit);
        try_address(live + 128 | -1ull << bit);
    }
    for (int below = 1; below <= 80; below++) try_address(-below);
    report("one bit", 150);

    for (int i = 0; i < RANDOM_ADDRESSES; i++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        try_address(random >> i % 32);
    }
    report("random", RANDOM_ADDRESSES / 2);

    munmap(pages, PAGE);
    mprotect(pages + 2 * PAGE, PAGE, PROT_READ);
    for (int over = 1; over < 8; over++) {
        expect_fault(load_word, live - over);
        expect_fault(load_neighbours, live + 64 - over);
        expect_fault(store_word, live + PAGE - 8 + over);
        expect_fault(store_neighbours, live + PAGE - 16 + over);
    }
    mprotect(pages + 2 * PAGE, PAGE, PROT_NONE);
    for (int over = 1; over < 8; over++) {
        expect_fault(load_word, live + PAGE - 8 + over);
        expect_fault(load_vector, live + PAGE - 16 + over);
        expect_fault(load_neighbours, live + PAGE - 72 + over);
    }
    report("edges", 5);

    for (int i = 0; i < mappings; i++) {
        try_address(starts[i] + 128);
        try_address(ends[i] - 128);
    }
    report("the host's mappings", 20);
    for (int i = 0; i < mappings; i++) {
        use_fixed_page(starts[i]);
        use_fixed_page(ends[i] - PAGE);
    }
    report("fixed pages there", 20);
}
