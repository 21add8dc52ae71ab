// The user's own functions, under names that look like a library's or like each other.
#include <cstdlib>
#include <vector>

void *volatile kept;

namespace core {
__attribute__((noinline)) void build_index() { kept = std::malloc(900000); }
}

extern "C" __attribute__((noinline)) void __pyx_pf_4grid_fill() { kept = std::malloc(800000); }

namespace store {
struct Table {
    std::vector<char> cells;
    __attribute__((always_inline)) void grow(int size) { cells.reserve(size); }
};
}

template <class Cell> __attribute__((noinline)) void column() { kept = std::malloc(100000 * sizeof(Cell)); }

int main() {
    core::build_index();
    __pyx_pf_4grid_fill();
    store::Table table;
    table.grow(700000);
    kept = table.cells.data();
    column<int>();
    column<short>();
    // Massif takes its peak before a free.
    std::free(kept);
}
