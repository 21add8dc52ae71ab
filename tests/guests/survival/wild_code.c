/* Runs seeded random bytes, one instruction at a time, with every register pointing into scratch memory. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static sigjmp_buf escape;
static unsigned long thread_pointer;
static char handler_stack[65536];

static void on_signal(int number) {
    __asm__ volatile("wrfsbase %0" : : "r"(thread_pointer));
    siglongjmp(escape, number);
}

int main(int argc, char **argv) {
    static const char *const starts[] = {"", "", "\x0f", "\x66\x0f", "\xf2\x0f", "\xf3\x0f", "\x66\x0f\x38", "\x66\x0f\x3a", "\x48\x0f",
        "\xc5", "\xc4\xe1", "\xc4\xe2", "\xc4\xe3", "\x67", "\x66", "\xf0", "\xd9", "\xdb", "\xdd", "\xdf"};
    static int ran;
    unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 64;
    char *scratch = mmap((void *)0x30000000, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    __asm__ volatile("rdfsbase %0" : "=r"(thread_pointer));
    sigaltstack(&(stack_t){handler_stack, 0, sizeof handler_stack}, NULL);
    for (int number = SIGILL; number <= SIGSEGV; number++)
        sigaction(number, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    /* push $0x302; popf; so the trap flag stops the next instruction. */
    memcpy(code - 6, "\x68\x02\x03\0\0\x9d", 6);
    srand(atoi(argv[1]));
    for (volatile int left = atoi(argv[2]); left--;) {
        const char *start = starts[rand() % (sizeof starts / sizeof *starts)];
        for (int i = 0; i < 16; i++) code[i] = rand() % 4 ? rand() : 0;
        memcpy(code, start, strlen(start));
        if (memmem(code, 16, "\x0f\x05", 2)) continue;
        int number = sigsetjmp(escape, 1);
        ran += number == SIGTRAP;
        if (number) continue;
        __asm__ volatile("mov %0, %%rsp; mov %1, -32(%%rsp); .irp r,ax,bx,cx,dx,si,di,bp,8,9,10,11,12,13,14,15; mov %%rsp, %%r\\r; .endr;"
                         "jmp *-32(%%rsp)" : : "r"(scratch + 32768), "r"(code - 6));
    }
    printf("%d ran\n", ran);
}
