/* Functions whose instructions can be counted by hand, and some whose instructions cannot be counted. */
#include <pthread.h>
#include <stdlib.h>
#include <ucontext.h>

/* It takes 2 * turns + 1 instructions, and its loop starts at its entry. */
void test_spin(long turns);
/* It takes one more. */
void test_jumps(long turns);
__asm__(".text\n"
        ".type test_spin, @function\ntest_spin: dec %rdi\n jnz test_spin\n ret\n.size test_spin, . - test_spin\n"
        ".type test_jumps, @function\ntest_jumps: jmp test_spin\n.size test_jumps, . - test_jumps\n");

static void *work(void *turns) {
    test_spin((long)turns);
    return NULL;
}

void test_threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, (void *)100000);
    pthread_join(thread, NULL);
}

static inline __attribute__((always_inline)) void test_inlined(void) { free(malloc(1)); }

static ucontext_t outside, fiber;
static char stack[65536];

void test_yields(void) { swapcontext(&fiber, &outside); }

int main(void) {
    pthread_t stranger;
    pthread_create(&stranger, NULL, work, (void *)300000);
    test_jumps(200000);
    test_threads();
    pthread_join(stranger, NULL);
    test_inlined();

    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    fiber.uc_link = &outside;
    makecontext(&fiber, test_yields, 0);
    swapcontext(&outside, &fiber);
    swapcontext(&outside, &fiber);
}
