// With -DSHIM, a library that makes one size of allocation fail. Otherwise, a program that asks for that size.
#include <cstdio>
#include <cstdlib>
#include <new>

const size_t DOOMED = 12345;

#if SHIM == 1
extern "C" void *__libc_malloc(size_t);
extern "C" void *malloc(size_t size) { return size == DOOMED ? nullptr : __libc_malloc(size); }
#elif SHIM == 2
void *operator new(size_t size, const std::nothrow_t &) noexcept { return size == DOOMED ? nullptr : malloc(size); }
#else
int main() {
    void *kept = operator new(5000, std::nothrow);
    void *doomed = operator new(DOOMED, std::nothrow);
    printf("%d %d\n", kept != nullptr, doomed != nullptr);
}
#endif
