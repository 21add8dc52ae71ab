// PLANT marks the places at which a test of the gate adds a byte.
#include <gtest/gtest.h>

#include <cstdlib>
#include <thread>
#include <vector>

// FIRST
TEST(Cache, Warms) {}
// LAST

TEST(Cache, Big) { EXPECT_FALSE(std::vector<char>(5'000'000 /* PLANT */).empty()); }

struct Loaded : testing::Test {
    std::vector<char> table;
    void SetUp() override { table.resize(400'000 /* PLANT */); }
};

TEST_F(Loaded, Reads) { EXPECT_EQ(std::getenv("FAIL"), nullptr); }

TEST(Cache, Thread) {
    std::thread([] { EXPECT_FALSE(std::vector<char>(700'000 /* PLANT */).empty()); }).join();
}
