// Where Massif is silent or gives up: bad frees, failed allocations, and a heap overflow.
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <malloc.h>
#include <new>

static void frees_twice() {
    void *block = malloc(10);
    free(block);
    free(block);
}

int main() {
    volatile size_t impossible = size_t(1) << 62;
    setbuf(stdout, nullptr); // The overflow would reach its buffer.
    frees_twice();
    char *kept = static_cast<char *>(malloc(500000));
    free(kept + 16);
    errno = 0;
    bool failed = !realloc(kept, impossible);
    printf("realloc failed: %d, ENOMEM: %d\n", failed, errno == ENOMEM);
    memset(kept - 32, 0xff, 500100);
    free(kept);
    try {
        printf("%p\n", operator new(impossible));
    } catch (const std::bad_alloc &) {
        puts("bad_alloc");
    }
    printf("pvalloc: %d\n", malloc_usable_size(pvalloc(1)) >= 4096);
}
