/* Runs seeded random code that branches and loops over neighbouring addresses, near the ends of pages that are
   fresh, read-only or forbidden. Each line is a checksum of the registers and flags at every fault and at the end,
   and of the memory. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { PAGE = 4096, PAGES = 4, PROGRAMS = 1500, RUNS = 6, RSP = 4, RSI = 6, RDI = 7, WIDE = 0x48 };
/* These are the arithmetic flags, less AF, which logic leaves undefined. */
enum { FLAGS = 0x8c5 };

static uint64_t state = 1, sum;
static uint8_t *code, *next, *data;
static long faults;

static unsigned draw(unsigned limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static void mix(uint64_t value) { sum = (sum ^ value ^ sum >> 29) * 0x100000001b3; }

#define EMIT(...) (next = mempcpy(next, (uint8_t[]){__VA_ARGS__}, sizeof (uint8_t[]){__VA_ARGS__}))

/* RAX, RCX or RDX. */
static int any_register(void) { return draw(3); }

static void memory_operand(int other, int alignment) {
    int base = (int[]){RSI, RSI, RDI, RSP}[draw(4)];
    int offset = base == RSP ? -16 - (int)draw(96) : (int)draw(128) - 64;
    EMIT(0x40 | other << 3 | base);
    if (base == RSP) EMIT(0x24);
    /* RSP is 8 more than a multiple of 16. */
    EMIT((offset & -alignment) - (base == RSP ? 8 : 0));
}

static void any_operand(int other) {
    if (draw(3)) memory_operand(other, 1);
    else EMIT(0xc0 | other << 3 | any_register());
}

static void instruction(void) {
    /* add, or, adc, and, sub, xor, cmp, test and mov; 1 more makes them wider, and 2 more turns most of them round. */
    static const uint8_t binary[] = {0x00, 0x08, 0x10, 0x20, 0x28, 0x30, 0x38, 0x38, 0x84, 0x84, 0x88, 0x88, 0x88};
    int kind = draw(12), other = any_register();
    if (kind < 7) {
        if (draw(2)) EMIT(WIDE);
        EMIT(binary[draw(sizeof binary)] + draw(4));
    } else if (kind == 7) {
        EMIT(WIDE, 0x0f, (int[]){0xb6, 0xb7, 0xbe, 0xbf}[draw(4)]); /* movzx, movsx */
    } else if (kind == 8) {
        EMIT(0x0f, (draw(2) ? 0x40 : 0x90) + draw(16)); /* cmovcc, setcc */
    } else if (kind == 9) {
        EMIT(WIDE, 0x8d, draw(2) ? 0x76 : 0x7f, draw(2) ? 16 : -16); /* lea moves RSI or RDI. */
        return;
    } else {
        int is_aligned = draw(2);
        EMIT(0x0f, (is_aligned ? 0x28 : 0x10) + draw(2)); /* movaps, movups */
        return memory_operand(other, is_aligned ? 16 : 1);
    }
    any_operand(other);
}

static void instructions(int most) {
    for (int count = draw(most + 1); count > 0; count--) instruction();
}

static void stretch(void) {
    uint8_t *start;
    instructions(4);
    if (draw(4)) {
        EMIT(0x70 + draw(16), 0); /* jcc */
        start = next;
        instructions(3);
        start[-1] = next - start;
    } else {
        EMIT(0x41, 0xb0, 1 + draw(4)); /* mov $n, %r8b */
        start = next;
        instructions(5);
        EMIT(0x41, 0xfe, 0xc8, 0x75); /* dec %r8b; jnz */
        EMIT(start - next - 1);
    }
}

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    for (int i = 0; i < 5; i++) mix(registers[(int[]){REG_RAX, REG_RCX, REG_RDX, REG_RSI, REG_RIP}[i]]);
    mix(registers[REG_EFL] & FLAGS);
    faults++;
    if (mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, PROT_READ | PROT_WRITE)) raise(SIGABRT);
}

static void run(uint8_t *entry) {
    uint64_t a = draw(3) - 1ul, c = state, d = draw(300), flags;
    uint8_t *first = data + 2 * PAGE + 16 * ((int)draw(24) - 12), *second = first + 16 * ((int)draw(5) - 2);
    for (int page = 1; page < 3; page++) {
        if (!draw(4)) madvise(data + page * PAGE, PAGE, MADV_DONTNEED);
        if (!draw(3)) mprotect(data + page * PAGE, PAGE, draw(2) ? PROT_NONE : PROT_READ);
    }
    __asm__ volatile("mov %%rsp, %%r12; sub $256, %%rsp; and $-16, %%rsp; pxor %%xmm0, %%xmm0; pxor %%xmm1, %%xmm1\n"
                     "pxor %%xmm2, %%xmm2; .irp at, 1, 2, 3, 4, 5, 6, 7, 8, 9; movaps %%xmm0, -16 * \\at(%%rsp); .endr\n"
                     "cmp %%rax, %%rdx; call *%6; pushf; pop %5; mov %%r12, %%rsp"
                     : "+a"(a), "+c"(c), "+d"(d), "+S"(first), "+D"(second), "=&r"(flags)
                     : "b"(entry)
                     : "r8", "r12", "xmm0", "xmm1", "xmm2", "cc", "memory");
    mix(a), mix(c), mix(d), mix(flags & FLAGS);
    mprotect(data, PAGES * PAGE, PROT_READ | PROT_WRITE);
    for (int at = -1024; at < 1024; at += 8) mix(*(uint64_t *)(data + 2 * PAGE + at));
}

int main(void) {
    const int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    code = mmap((void *)0x200000000, 2 * PAGE, PROT_NONE, fixed, -1, 0);
    data = mmap((void *)0x300000000, PAGES * PAGE, PROT_READ | PROT_WRITE, fixed, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    for (int program = 0; program < PROGRAMS; program++) {
        /* Some of the programs run on into the next page. */
        uint8_t *entry = next = code + PAGE - draw(1000);
        mprotect(code, 2 * PAGE, PROT_READ | PROT_WRITE);
        for (int count = 0; count < 10; count++) stretch();
        EMIT(0xc3);
        mprotect(code, 2 * PAGE, PROT_READ | PROT_EXEC);
        memset(data, program, PAGES * PAGE);
        sum = 0;
        for (int count = 0; count < RUNS; count++) run(entry);
        printf("%d %016lx\n", program, sum);
    }
    printf("%ld faults\n", faults);
}
