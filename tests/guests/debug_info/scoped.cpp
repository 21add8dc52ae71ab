// Functions of every kind of scope and linkage. With optimisation, all are inlined into main.
#include <stdlib.h>

void *volatile kept;

namespace store {
typedef struct { int width; } Shape;
struct Table {
    Table(int rows) { kept = malloc(rows + 1); }
    void grow(long rows) { kept = malloc(rows + 2); }
};
static void grow(size_t rows, const Shape &, Table *const *) { kept = malloc(rows + 3); }
static void grow(const short rows, void (*)(void *)) { kept = malloc(rows + 4); }
}

namespace {
struct Cache {
    void grow(unsigned long long rows, const char *) const { kept = malloc(rows + 5); }
};
}

int main(int count, char **) {
    store::Table table(count);
    table.grow(count);
    store::grow(count, store::Shape{}, nullptr);
    store::grow(count, free);
    Cache().grow(count, "");
    auto first = [&](int more) { kept = malloc(count + more); };
    auto second = [&](int more) { kept = malloc(count * more); };
    second(7);
    first(6);
}
