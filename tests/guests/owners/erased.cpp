// Owners that only an alignment, a closure's type, a coroutine's frame or a cycle explains.
#include <coroutine>
#include <functional>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#ifdef __clang__
#define APART [[gnu::noinline]]
#else
#define APART [[gnu::noipa]]
#endif

namespace app {
struct Wide { long double weight; std::vector<char> other, payload; };
struct alignas(64) Aligned { std::vector<char> other, payload; };
}
std::unordered_map<int, app::Wide> wide;
std::list<app::Aligned> aligned;
std::function<long()> callback, peek;
std::vector<long> data;
std::shared_ptr<std::vector<char>> first, second;

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<promise_type> handle;
};
Task task;
char *volatile sink;

Task session() {
    std::vector<char> body(500000, 1);
    co_await std::suspend_always{};
    sink = body.data();
}

struct Gauge;
struct Registry { std::vector<std::shared_ptr<Gauge>> gauges; };
struct Gauge { std::shared_ptr<Registry> owner; std::vector<char> samples; };

APART void lose_cycle() {
    auto registry = std::make_shared<Registry>();
    registry->gauges.push_back(std::make_shared<Gauge>(Gauge{registry, std::vector<char>(100000, 2)}));
}

APART void fill() {
    wide[1].payload.resize(300000, 3);
    aligned.emplace_back().payload.resize(200000, 4);
    callback = [table = std::vector<char>(600000, 5)] { return long(table.size()); };
    second = first = std::make_shared<std::vector<char>>(900000, 6);
    data.resize(20000, 7);
    peek = [at = data.begin()] { return *at; };
    task = session();
    for (int i = 0; i < 4; i++) lose_cycle();
}

// The large block is newer and larger than the vector's, and is no part of it.
APART void lose_large() {
    sink = new char[1000000];
    sink = nullptr;
}

APART void scrub(void *kept) {
    asm volatile("" : : "r"(kept) : "memory");
    volatile char stack[4096];
    for (auto &byte : stack) byte = 0;
}

int main() {
    fill();
    scrub(nullptr);
    std::vector<int> small(100);
    lose_large();
    scrub(&small);
}
