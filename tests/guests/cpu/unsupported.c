/* An instruction that nobody emulates. Those before it must have run, and none after. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static volatile int progress;
static void on_illegal(int signal) { _exit(progress); }

__attribute__((noinline)) static void use_extension(void) {
    __asm__ volatile("movl $41, %0;" INSTRUCTION "; movl $42, %0" : "=m"(progress));
}

int main(int argc, char **argv) {
    if (argc > 1) signal(SIGILL, on_illegal);
    free(malloc(100));
    use_extension();
}
