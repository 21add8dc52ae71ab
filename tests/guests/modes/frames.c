/* Stack use that is easy to miss: a huge frame, a leaf in one block, a thread, and a coroutine. */
#include <pthread.h>
#include <stdlib.h>
#include <ucontext.h>

#define FRAME(bytes) volatile char room[bytes]; room[0] = 1
__attribute__((noipa)) static void *leaf(void *unused) { FRAME(300000); return NULL; }
__attribute__((noipa)) static void *huge(void) { FRAME(3000000); return (void *)(long)(leaf(NULL) != NULL); }
__attribute__((noipa)) static void coroutine(void) { FRAME(50000); }

int main(void) {
    static ucontext_t outer, inner;
    pthread_t thread;
    getcontext(&inner);
    inner.uc_stack = (stack_t){ .ss_sp = malloc(100000), .ss_size = 100000 };
    inner.uc_link = &outer;
    makecontext(&inner, coroutine, 0);
    swapcontext(&outer, &inner);
    huge();
    pthread_create(&thread, NULL, leaf, NULL);
    return pthread_join(thread, NULL);
}
