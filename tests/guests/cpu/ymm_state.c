/* The upper halves of the YMM registers, across everything that swaps a thread's state. */
#define _GNU_SOURCE
#include <immintrin.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* In a library of its own, and bound lazily. */
double sum_lanes(__m256d lanes);
#ifdef LIBRARY
double sum_lanes(__m256d lanes) { return lanes[0] + lanes[1] + lanes[2] + lanes[3]; }
#else

/* Makes a syscall with `value` in all of ymm9, and returns what the last lane holds afterwards. */
static long across_syscall(long value, long number, long first, long second, long *result) {
    __asm__ volatile("vmovq %0, %%xmm9; vpbroadcastq %%xmm9, %%ymm9; syscall; vextracti128 $1, %%ymm9, %%xmm9; vpextrq $1, %%xmm9, %0"
                     : "+b"(value), "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "xmm9", "memory");
    *result = number;
    return value;
}

static void *count_in_lanes(void *step) {
    __m256i sum = _mm256_setzero_si256();
    for (int i = 0; i < 300000; i++) {
        sum = _mm256_add_epi64(sum, _mm256_set1_epi64x((long)step));
        __asm__ volatile("" : "+x"(sum));
    }
    return (void *)sum[3];
}

static long seen_in_handler;
static void on_signal(int number, siginfo_t *info, void *context) {
    char *area = (char *)((ucontext_t *)context)->uc_mcontext.fpregs;
    memcpy(&seen_in_handler, area + 576 + 9 * 16 + 8, 8);
    if (number == SIGUSR2) area[576 + 9 * 16 + 8]++;
    __asm__ volatile("vzeroall");
}

static char *pages;
static long fault_offset, before_fault;
static void on_fault(int number, siginfo_t *info, void *context) {
    fault_offset = (char *)info->si_addr - pages;
    before_fault = pages[4095];
    mprotect(pages + 4096, 4096, PROT_READ | PROT_WRITE);
}

/* Runs an instruction that reaches from the first page into the forbidden second, and is resumed. */
#define FAULTING(code) do { \
    long value = 3; \
    memset(pages, 1, 8192); fault_offset = -1; \
    mprotect(pages + 4096, 4096, PROT_NONE); \
    __asm__ volatile("vpcmpeqd %%ymm1, %%ymm1, %%ymm1; vmovq %0, %%xmm2; cmp $4, %0;" code "; adc $0, %0" \
                     : "+r"(value) : "r"(pages + 4080) : "xmm1", "xmm2", "xmm3", "memory", "cc"); \
    mprotect(pages + 4096, 4096, PROT_READ | PROT_WRITE); \
    printf("%s: page %ld, byte before %ld, value %lx, after %d\n", code, fault_offset >> 12, before_fault, value, pages[4096]); \
} while (0)

int main(void) {
    long result;
    printf("lazy binding %g\n", sum_lanes(_mm256_set_pd(1000, 100, 10, 1)));

    pthread_t threads[3];
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, count_in_lanes, (void *)(i + 1));
    for (long i = 0; i < 3; i++) pthread_join(threads[i], (void **)&result), printf("thread %ld\n", result);

    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    for (int number = SIGUSR1; number <= SIGUSR2; number += 2) {
        sigaction(number, &action, NULL);
        long after = across_syscall(70, SYS_kill, getpid(), number, &result);
        printf("signal %ld, in the frame %ld\n", after, seen_in_handler);
    }

    fflush(stdout);
    long kept = across_syscall(33, SYS_fork, 0, 0, &result);
    if (result == 0) _exit(kept);
    int status;
    wait(&status);
    printf("fork %ld %d\n", kept, WEXITSTATUS(status));

    action.sa_sigaction = on_fault;
    sigaction(SIGSEGV, &action, NULL);
    pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    FAULTING("vmovdqu %%ymm1, (%1)");
    FAULTING("vpaddq (%1), %%ymm2, %%ymm2; vmovq %%xmm2, %0");
    FAULTING("vmovdqa %%xmm1, %%xmm1; vpmaskmovd (%1), %%ymm1, %%ymm3; vmovq %%xmm3, %0");
    FAULTING("vpslld $2, %%ymm1, %%ymm3; vpabsd %%ymm3, %%ymm3; vpgatherdd %%ymm1, (%1,%%ymm3,4), %%ymm2; vmovq %%xmm2, %0");
    FAULTING("rclb $1, 16(%1)");
    FAULTING("adcx 16(%1), %0");

    /* A store of ours into the block that is running. */
    unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\xc5\xf9\x6e\xc7\xc5\xf9\x7e\x05\x01\0\0\0\xb8\0\0\0\0\xc3", 18); /* vmovd twice; mov $0, %eax; ret */
    for (int i = 5; i < 8; i++) printf("rewritten %d, first byte %x\n", ((int (*)(int))code)(i), code[0]);
}
#endif
