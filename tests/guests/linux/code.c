/* Code that is written while the program runs. */
#include "check.h"
#include <dlfcn.h>

#ifdef ANSWER
int answer(void) { return ANSWER; }
#else
typedef int function(void);

/* mov $value, %eax; ret */
static void emit(unsigned char *at, int value) {
    at[0] = 0xb8;
    memcpy(at + 1, &value, 4);
    at[5] = 0xc3;
}

static unsigned char *pages(int prot) { return mmap(NULL, 8192, prot, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
static int call(void *code) { return ((function *volatile)code)(); }

static int plugin(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    int answer = call(dlsym(library, "answer"));
    dlclose(library);
    return answer;
}

int main(void) {
    int sum = 0, ends[2], fd = memfd_create("code", 0);
    unsigned char *any = pages(PROT_READ | PROT_WRITE | PROT_EXEC), *flipped = pages(PROT_READ | PROT_WRITE);
    ftruncate(fd, 4096);
    unsigned char *writable = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    unsigned char *executable = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0);
    pipe(ends);
    for (int i = 1; i < 50; i++) {
        emit(any, i), emit(any + 4093, 2 * i), emit(writable, 3 * i);
        mprotect(flipped, 4096, PROT_READ | PROT_WRITE), emit(flipped, 4 * i), mprotect(flipped, 4096, PROT_READ | PROT_EXEC);
        for (int again = 0; again < 3; again++)
            sum = sum * 3 + call(any) + call(any + 4093) + call(executable) + call(flipped);
        write(ends[1], flipped, 6), read(ends[0], any, 6);
        sum += call(any);
        unsigned char *fresh = pages(PROT_READ | PROT_WRITE | PROT_EXEC);
        emit(fresh, 5 * i);
        sum += call(fresh);
        munmap(fresh, 8192);
    }
    SHOW(sum);
    /* incl 1(%rip), which changes the operand of the next instruction. */
    memcpy(any, "\xff\x05\x01\x00\x00\x00", 6);
    emit(any + 6, 10);
    SHOW(call(any) + call(any));
    SHOW(IN_CHILD(_exit(call(any) + call(any))));
    SHOW(call(any));
    /* movb $42, (%rdi), and then an instruction that runs into a page which cannot be executed. */
    memcpy(any + 4091, "\xc6\x07\x2a\x48\xff", 5);
    mprotect(any + 4096, 4096, PROT_READ);
    SHOW(IN_CHILD(((void (*)(void *))(any + 4091))(writable)) + *writable);
    SHOW(plugin("./one.so") * 100 + plugin("./two.so") * 10 + plugin("./one.so"));
}
#endif
