#include "check.h"
#include <fenv.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <ucontext.h>

static volatile int caught, order;
static siginfo_t last;
static char *page, alternate[65536];
static int ends[2];

static void on(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    sigaction(signal, &(struct sigaction){ .sa_sigaction = handler, .sa_flags = flags | SA_SIGINFO }, NULL);
}

static sigset_t *set_of(int signal) {
    static sigset_t set;
    sigemptyset(&set);
    if (signal) sigaddset(&set, signal);
    return &set;
}

static void after_ms(int which, int delay) { setitimer(which, &(struct itimerval){ .it_value = { 0, delay * 1000 } }, NULL); }
static void record(int signal, siginfo_t *info, void *context) { caught++, last = *info, order = order * 10 + info->si_value.sival_int % 10; }
static void feed(int signal, siginfo_t *info, void *context) { write(ends[1], "x", 1); }
static void unprotect(int signal, siginfo_t *info, void *context) { last = *info, mprotect(page, 4096, PROT_READ | PROT_WRITE); }
static void overflowed(int signal, siginfo_t *info, void *context) { _exit((char *)&info > alternate && (char *)&info < alternate + sizeof alternate); }
static int recurse(volatile char *previous) { volatile char frame[500]; frame[0] = *previous; return recurse(frame) + frame[1]; }

static void skip_two_bytes(int signal, siginfo_t *info, void *opaque) {
    ucontext_t *context = opaque;
    last = *info;
    context->uc_mcontext.gregs[REG_RIP] += 2;
    context->uc_mcontext.gregs[REG_RAX] = 1000 * context->uc_mcontext.gregs[REG_TRAPNO] + context->uc_mcontext.gregs[REG_RAX];
    context->uc_mcontext.fpregs->_xmm[3].element[0] += fegetround() == FE_TONEAREST;
}

/* Runs a two-byte instruction in the middle of a block, and shows what the handler saw and changed. */
#define FAULT(instruction) ({ \
    long rax, xmm; \
    __asm__ volatile("mov $40, %%eax; movq %%rax, %%xmm3; xor %%ecx, %%ecx; inc %%eax;" instruction "; inc %%eax; movq %%xmm3, %1" \
                     : "=a"(rax), "=r"(xmm) : : "rcx", "rdx", "xmm3", "memory"); \
    printf("%s: signal %d code %d rax %ld xmm %ld\n", instruction, last.si_signo, last.si_code, rax, xmm); \
})

/* A store that faults and is then redone must compute what it would have. */
#define RESUMED(instructions) ({ \
    long flags; \
    *(int *)page = 0x51, mprotect(page, 4096, PROT_READ); \
    __asm__ volatile("mov $3, %%eax; mov $2, %%ecx; cmp $7, %%eax;" instructions "; pushf; pop %0" : "=r"(flags) : "D"(page) : "rax", "rcx", "memory"); \
    printf("%s: %x %lx\n", instructions, *(int *)page, flags & 0x41); \
})

static void faults(void) {
    on(SIGSEGV, skip_two_bytes, 0), on(SIGILL, skip_two_bytes, 0), on(SIGFPE, skip_two_bytes, 0);
    fesetround(FE_UPWARD);
    for (int again = 0; again < 3; again++) {
        FAULT("ud2");
        FAULT("div %%ecx");
        FAULT("mov (%%rcx), %%ecx");
        FAULT("hlt; nop");
        FAULT("in $1, %%al");
    }
    SHOW(fegetround() == FE_UPWARD);
    on(SIGTRAP, record, 0);
    __asm__ volatile("int3");
    SHOW(last.si_signo);
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    on(SIGSEGV, unprotect, 0);
    SHOW((page[9] = 5, (char *)last.si_addr - page + 100 * last.si_code));
    RESUMED("setb (%%rdi)");
    RESUMED("setp (%%rdi)");
    RESUMED("seto (%%rdi)");
    RESUMED("setg (%%rdi)");
    RESUMED("add %%eax, %%ecx; setg (%%rdi)");
    RESUMED("add %%eax, %%ecx; setbe (%%rdi)");
    RESUMED("adcl $1, (%%rdi)");
    RESUMED("sbbl $1, (%%rdi)");
    RESUMED("incl (%%rdi)");
    RESUMED("test %%eax, %%ecx; jmp 1f; 1: sete (%%rdi)");
    RESUMED("shll %%cl, (%%rdi)");
    RESUMED("roll %%cl, (%%rdi)");
    RESUMED("btsl $1, (%%rdi)");
    RESUMED("xadd %%eax, (%%rdi)");
    RESUMED("xchg %%eax, (%%rdi)");
    RESUMED("mov $0x51, %%eax; cmpxchg %%ecx, (%%rdi)");
    RESUMED("mov $0x51, %%eax; lock cmpxchg %%ecx, (%%rdi)");
    SHOW(IN_CHILD(sigaltstack(&(stack_t){ alternate, 0, sizeof alternate }, NULL); on(SIGSEGV, overflowed, SA_ONSTACK); recurse(alternate)));
    SHOW(IN_CHILD(on(SIGSEGV, overflowed, 0); recurse(alternate)));
    SHOW(IN_CHILD(sigprocmask(SIG_BLOCK, set_of(SIGSEGV), NULL); *(volatile int *)BAD = 1));
}

static void masks(void) {
    on(SIGUSR1, record, 0), on(SIGRTMIN, record, 0);
    sigprocmask(SIG_BLOCK, set_of(SIGUSR1), NULL), sigprocmask(SIG_BLOCK, set_of(SIGRTMIN), NULL);
    caught = order = 0;
    for (int i = 1; i <= 3; i++) kill(getpid(), SIGUSR1), sigqueue(getpid(), SIGRTMIN, (union sigval){ i });
    sigset_t pending;
    SHOW((sigpending(&pending), sigismember(&pending, SIGUSR1) + caught));
    SHOW((sigprocmask(SIG_UNBLOCK, set_of(SIGRTMIN), NULL), order));
    SHOW(sigsuspend(set_of(0)));
    SHOW(caught + 100 * (last.si_pid == getpid()));
    SHOW((raise(SIGUSR1), sigwaitinfo(set_of(SIGUSR1), &last)));
    SHOW(sigtimedwait(set_of(SIGUSR1), NULL, &(struct timespec){ 0, 1000000 }));
    struct signalfd_siginfo info;
    int fd = signalfd(-1, set_of(SIGUSR1), 0);
    pid_t child = SPAWN(usleep(5000); sigqueue(getppid(), SIGUSR1, (union sigval){ 77 }));
    SHOW(read(fd, &info, sizeof info) + reap(child));
    SHOW(info.ssi_int + (info.ssi_pid == child));
    SHOW(sigaction(SIGKILL, &(struct sigaction){ 0 }, NULL));
    SHOW(IN_CHILD(on(SIGUSR2, record, SA_RESETHAND); raise(SIGUSR2); raise(SIGUSR2)));
}

/* The alarm repeats, since on a busy machine the first may come before the call has blocked. */
#define INTERRUPTED(call) ({ \
    setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 50000 }, { 0, 50000 } }, NULL); \
    long result = call; \
    setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL); \
    result; \
})

static void interruptions(void) {
    char byte;
    struct timespec left;
    pipe(ends);
    on(SIGALRM, feed, SA_RESTART);
    SHOW(INTERRUPTED(read(ends[0], &byte, 1)));
    SHOW(INTERRUPTED(nanosleep(&(struct timespec){ 1000, 0 }, &left)));
    SHOW(left.tv_sec > 0 && left.tv_sec < 1000);
    on(SIGALRM, record, 0);
    /* The old pipe holds a byte for each alarm so far. */
    pipe(ends);
    SHOW(INTERRUPTED(read(ends[0], &byte, 1)));
    static char large[100000];
    SHOW(INTERRUPTED(write(ends[1], large, sizeof large)));
    SHOW(INTERRUPTED(pause()));
    SHOW((alarm(100), alarm(0)));
    on(SIGPROF, record, 0);
    for (caught = 0, after_ms(ITIMER_PROF, 5); !caught;) {}
    SHOW(last.si_signo);

    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){ .sigev_signo = SIGUSR1, .sigev_value = { 42 } }, &timer);
    timer_settime(timer, 0, &(struct itimerspec){ { 0, 1000000 }, { 0, 1000000 } }, NULL);
    usleep(20000);
    SHOW((sigwaitinfo(set_of(SIGUSR1), &last), last.si_value.sival_int + (last.si_overrun > 10)));
    SHOW(timer_delete(timer));
}

static void *take_signal(void *unused) {
    pthread_sigmask(SIG_UNBLOCK, set_of(SIGUSR2), NULL);
    while (!caught) usleep(1000);
    return NULL;
}

int main(void) {
    setlinebuf(stdout);
    faults();
    masks();
    interruptions();
    pthread_t thread;
    caught = 0, on(SIGUSR2, record, 0), sigprocmask(SIG_BLOCK, set_of(SIGUSR2), NULL);
    pthread_create(&thread, NULL, take_signal, NULL);
    SHOW((kill(getpid(), SIGUSR2), pthread_join(thread, NULL), caught));
    abort();
}
