// `cache` has the type that -DCACHE gives it, and holds -DBYTES.
#include <cstdlib>
#include <string>
#include <vector>

CACHE cache;

template <typename Cache> void fill(Cache &filled) { filled.resize(BYTES); }

int main() {
    fill(cache);
    // The cache must outlive the program.
    std::_Exit(0);
}
