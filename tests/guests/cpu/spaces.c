/* The CPU keeps translations for several processes. Each of these sleeps while its parent changes its page. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, ROUNDS = 5, MOST_CHILDREN = 24 };

static void child(volatile long *page, int orders, int answers) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (long seen;;) {
        /* The page becomes the shared one of zeros, and then the CPU reads that. */
        madvise((void *)page, PAGE, MADV_DONTNEED);
        seen = *page;
        write(answers, &seen, sizeof seen);
        if (read(orders, &seen, 1) != 1) _exit(0);
        seen = *page;
        write(answers, &seen, sizeof seen);
    }
}

static long take_turns(int children) {
    long *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), sum = 0, seen;
    int orders[MOST_CHILDREN][2], answers[MOST_CHILDREN][2], pids[MOST_CHILDREN];
    for (int i = 0; i < children; i++) {
        pipe(orders[i]);
        pipe(answers[i]);
        if (!(pids[i] = fork())) child(page, orders[i][0], answers[i][1]);
    }
    for (long turn = 0; turn < ROUNDS * children; turn++) {
        int i = turn % children;
        read(answers[i][0], &seen, sizeof seen);
        if (process_vm_writev(pids[i], &(struct iovec){&turn, 8}, 1, &(struct iovec){page, 8}, 1, 0) != 8) exit(1);
        write(orders[i][1], "", 1);
        read(answers[i][0], &seen, sizeof seen);
        sum += seen;
    }
    for (int i = 0; i < children; i++) kill(pids[i], SIGKILL);
    while (wait(NULL) > 0) {}
    return sum;
}

/* The code is `test %edi, %edi; jnz 1f; movb $7, 1(%rip); 1: mov $1, %eax; ret`. It cannot store at first. */
static int rewrite_after_mprotect(void) {
    static const unsigned char text[] = {0x85, 0xff, 0x75, 0x07, 0xc6, 0x05, 1, 0, 0, 0, 7, 0xb8, 1, 0, 0, 0, 0xc3};
    unsigned char *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (unsigned i = 0; i < sizeof text; i++) code[i] = text[i];
    mprotect(code, PAGE, PROT_READ | PROT_EXEC);
    int before = ((int (*)(int))code)(1);
    mprotect(code, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
    return 10 * before + ((int (*)(int))code)(0);
}

int main(void) {
    printf("%ld\n", take_turns(3));
    printf("%ld\n", take_turns(MOST_CHILDREN));
    printf("%d\n", rewrite_after_mprotect());
}
