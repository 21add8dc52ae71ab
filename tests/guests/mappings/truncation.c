/* The outside cuts off a page that the inside has just used, before each kind of access. The handler of SIGBUS puts
   the page back and returns, so each access must then have its effect exactly once. */
#include "pair.h"
#include <setjmp.h>

#define RET 0xc3

static volatile struct requests { long asked, done; } *requests;
static char *lost;
static sigjmp_buf escape;
static int escapes;

static void prepare(void) { ftruncate(file, 3 * PAGE); }

static void outside(void) {
    requests = map(0, PAGE, RW);
    int status;
    while (waitpid(inside_pid, &status, WNOHANG) == 0) {
        if (requests->asked == requests->done) continue;
        ftruncate(file, 2 * PAGE);
        requests->done++;
    }
    SHOW(status & ~0x80);
}

/* There is no syscall here, so nothing tells the profiler that the file has changed. */
static void lose_page(void) {
    lost[-1] = lost[0] = 1;
    requests->asked++;
    while (requests->done != requests->asked) {}
}

static void on_bus_error(int signal, siginfo_t *info, void *context) {
    printf("code %d at %ld: ", info->si_code, (char *)info->si_addr - lost);
    ftruncate(file, 3 * PAGE);
    pwrite(file, (char[]){ RET, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16 }, 16, 2 * PAGE);
    if (escapes) siglongjmp(escape, 1);
}

/* RAX and the carry are changed just before the access, to show that they are neither lost nor changed twice. */
#define TRY(instructions) do { \
    long result = 0; \
    lose_page(); \
    asm volatile("inc %0; cmp $2, %0; " instructions "; adc $0, %0" : "+a"(result) : "S"(lost) : "rcx", "rdx", "rdi", "xmm0", "memory"); \
    printf("%s gives %lx and leaves %lx\n", instructions, result, *(long *)lost); \
} while (0)

static void inside(void) {
    sigaction(SIGBUS, &(struct sigaction){ .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO }, NULL);
    requests = map(0, 3 * PAGE, RW);
    lost = (char *)requests + 2 * PAGE;
    for (int round = 0; round < 2; round++) {
        TRY("adc 3(%1), %0");
        TRY("mov %0, 1(%1)");
        TRY("adc %0, (%1)");
        TRY("mov (%1), %%rcx; inc %0; mov 8(%1), %%rdx; lea (%0,%%rcx), %0; lea (%0,%%rdx), %0");
        TRY("adc -3(%1), %0");
        TRY("mov %0, -3(%1)");
        TRY("lock xadd %0, (%1)");
        TRY("xchg %0, 8(%1)");
        TRY("vmovdqu 4(%1), %%ymm0; vmovq %%xmm0, %%rcx; lea (%0,%%rcx), %0");
        TRY("vmovq %0, %%xmm0; vmovq %%xmm0, 2(%1)");
        TRY("vmovdqu -16(%1), %%ymm0");
        TRY("fldt (%1); fstp %%st(0)");
        TRY("lea -8(%1), %%rdi; mov $12, %%ecx; rep stosb");
    }

    escapes = 1;
    lose_page();
    if (!sigsetjmp(escape, 1)) printf("made up: %d", *(volatile char *)(lost + 77));
    puts("escaped");

    /* The code has been run before, but not from its start. */
    char *writable = lost;
    char *code = map(2 * PAGE, PAGE, PROT_READ | PROT_EXEC);
    lost[100] = RET;
    ((void (*)(void))(code + 100))();
    requests->asked++;
    while (requests->done != requests->asked) {}
    lost = code;
    if (!sigsetjmp(escape, 1)) ((void (*)(void))code)();
    puts("escaped from code");
    lost = writable;

    char *private = mmap(NULL, PAGE, RW, MAP_PRIVATE, file, 2 * PAGE);
    SHOW(private[1]);
    lose_page();
    lost = private;
    if (!sigsetjmp(escape, 1)) *(volatile char *)(private + 5) = 1;
    puts("escaped from a private mapping");
    lost = writable;

    /* This block's only pointer is in the page that a scan for leaks will find lost. */
    *(void **)(lost + 8) = malloc(1000);
    lose_page();
    int other = open("other", O_RDWR | O_CREAT, 0600);
    SHOW(write(other, lost, 8) == -1 && errno == EFAULT);
    SHOW(pread(file, lost, 8, 0) == -1 && errno == EFAULT);
    SHOW(open(lost, O_RDONLY) == -1 && errno == EFAULT);
    signal(SIGBUS, SIG_DFL);
    SHOW(*(volatile char *)lost);
}
