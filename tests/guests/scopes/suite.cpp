// A GoogleTest binary whose tests have known peaks. `extra_bytes` adds to one of them.
#include <gtest/gtest.h>

#include <vector>

__attribute__((weak)) int extra_bytes = 0;
void *volatile escaped;

static std::vector<char> bytes(size_t count) {
    std::vector<char> block(count);
    escaped = block.data();
    return block;
}

__attribute__((noipa)) void fill(size_t count) { bytes(count); }

TEST(Cache, Large) { bytes(500000); }

TEST(Cache, Small) {
    auto first = bytes(1000);
    bytes(300);
    bytes(300 + extra_bytes);
}

// With optimisation, this body is one jump.
TEST(Cache, Delegates) { fill(20000); }

TEST(Parser, Frugal) { EXPECT_EQ(1 + 1, 2); }

TEST(Parser, Leaks) { escaped = new char[4096]; }
