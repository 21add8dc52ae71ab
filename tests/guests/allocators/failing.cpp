// Allocations that fail: past RLIMIT_AS, and with a new-handler.
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <sys/resource.h>

static int handler_calls;

static void give_up() {
    handler_calls++;
    std::set_new_handler(nullptr);
}

int main() {
    rlimit limit = {300 << 20, 300 << 20};
    setrlimit(RLIMIT_AS, &limit);
    volatile size_t too_much = 400 << 20;
    void *volatile block = malloc(too_much);
    printf("past the limit: %s, errno %d\n", block ? "a block" : "null", errno);
    block = malloc(100 << 20);
    printf("within it: %s\n", block ? "a block" : "null");

    std::set_new_handler(give_up);
    block = operator new(too_much, std::nothrow);
    std::set_new_handler(give_up);
    block = operator new[](too_much, std::align_val_t(64), std::nothrow);
    printf("the handler ran %d times: %s\n", handler_calls, block ? "a block" : "null");
}
