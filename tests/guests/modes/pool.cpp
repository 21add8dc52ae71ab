// An allocator of the program's own, which is left by exceptions, longjmp and tail calls, and shared by threads.
#include <csetjmp>
#include <cstdlib>
#include <sched.h>
#include <thread>
#include <vector>

#define OPAQUE __attribute__((noipa))
static std::jmp_buf escape;

namespace pool {
OPAQUE void *take(int how, size_t size) {
    if (how == 1) throw 1;
    if (how == 2) std::longjmp(escape, 1);
    char *block = static_cast<char *>(malloc(size + 64));
    sched_yield();
    return block + 64;
}
OPAQUE void *take_many(size_t count, size_t size) { return take(0, count * size); }
OPAQUE void give(int, void *block) { free(static_cast<char *>(block) - 64); }
}

void *volatile kept;
OPAQUE void fails(int how) { volatile char room[200]; room[0] = 0; kept = pool::take(how, 999); }
OPAQUE void after_failure(size_t size) { volatile char room[2000]; room[0] = 0; kept = pool::take(0, size); }
OPAQUE void worker() { kept = pool::take(0, 100000); }

int main() {
    try { fails(1); } catch (int) {}
    after_failure(10000);
    if (!setjmp(escape)) fails(2);
    after_failure(20000);
    kept = pool::take_many(50, 1000);
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++) threads.emplace_back(worker);
    for (auto &thread : threads) thread.join();
    pool::give(0, kept);
}
