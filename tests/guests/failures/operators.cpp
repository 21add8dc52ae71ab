// Each function meets a failure of `new` in its own way.
#include <cstdio>
#include <new>

static void with_handler() {
    std::set_new_handler([] { std::puts("handler"); });
    delete new int;
    std::set_new_handler(nullptr);
}

static void with_catch() {
    try {
        delete[] new char[100];
    } catch (const std::bad_alloc &) {
        std::puts("bad_alloc");
    }
}

static void with_nothrow() {
    int *number = new (std::nothrow) int;
    if (!number) std::puts("null");
    delete number;
}

static void with_nothing() { delete new long; }

int main() {
    std::setvbuf(stdout, nullptr, _IONBF, 0);
    with_handler();
    with_catch();
    with_nothrow();
    with_nothing();
}
