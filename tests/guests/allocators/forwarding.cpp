// Uses each standard function that a library may only forward, and checks that the blocks are one allocator's.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <malloc.h>
#include <new>

int main() {
    char *grown = (char *)malloc(10);
    strcpy(grown, "kept");
    grown = (char *)reallocarray(grown, 1000, 4);
    char *fresh = (char *)reallocarray(nullptr, 500, 4);
    char *plain = new char[3000];
    void *quiet = operator new(5000, std::nothrow);
    void *aligned = operator new(6400, std::align_val_t(64), std::nothrow);
    printf("%s %d %d\n", grown, malloc_usable_size(fresh) >= 2000, malloc_usable_size(plain) >= 3000);
    operator delete(aligned, std::align_val_t(64), std::nothrow);
    operator delete(quiet, std::nothrow);
    delete[] plain;
    free(fresh);
    free(grown);
}
