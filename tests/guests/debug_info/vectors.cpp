// Two functions of the user's that allocate only through code inlined from headers.
#include <vector>

std::vector<int> offsets, lengths;

__attribute__((noinline)) void read_offsets() { offsets.reserve(100000); offsets.push_back(1); }
__attribute__((noinline)) void read_lengths() { lengths.reserve(50000); lengths.push_back(1); }

int main() {
    read_offsets();
    read_lengths();
    std::vector<int>().swap(offsets);
}
