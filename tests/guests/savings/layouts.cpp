// Holds values of structs whose layouts are hard to read, in each kind of container. Nothing is freed.
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

struct Holes { char first; double second; short third; void *unused; char last[3]; };
struct Flags { char kind; unsigned low : 3; unsigned unused : 7; unsigned high : 9; long total; };
struct __attribute__((packed)) Packed { char kind; long total; short unused; };
struct alignas(32) Wide { int total; char unused; };
struct Choice { char kind; union { int number; void *pointer; } either; Holes inner; long unused; };
struct Shape { virtual ~Shape() {} int sides; long unused; };

std::vector<Holes> holes;
std::map<int, Flags> flags;
std::deque<Packed> packed;
std::unordered_map<int, Choice> choices;
std::list<std::shared_ptr<Shape>> shapes;
Wide *wide;
void *untyped[30];

__attribute__((noinline)) void fill_untyped() {
    for (int index = 0; index < 30; index++) untyped[index] = memset(malloc(index < 20 ? 700 : 900), index + 1, 700);
}

int main() {
    holes.reserve(1000);
    for (int index = 0; index < 600; index++) holes.push_back({1, 2.0, 3, nullptr, {0, 0, index == 599}});
    for (int index = 0; index < 500; index++) flags[index] = {1, 7, 0, 511, 4};
    for (int index = 0; index < 400; index++) packed.push_back({1, -1, 0});
    for (int index = 0; index < 300; index++) choices[index] = {1, {2}, holes[0], 0};
    for (int index = 0; index < 200; index++) {
        shapes.push_back(std::make_shared<Shape>());
        shapes.back()->sides = 3;
    }
    wide = new Wide[100]();
    wide[50].total = 1;
    fill_untyped();
    exit(0);
}
