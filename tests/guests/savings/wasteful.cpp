// Its argument names one way to waste memory. Built with -DCUT, it follows the advice for each.
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

const int COUNT = 10000;

#ifdef CUT
const bool IS_CUT = true;
struct Padded { double weight; long id; char kind; char colour; };
struct Order { long id; long total; };
#else
const bool IS_CUT = false;
struct Padded { char kind; double weight; char colour; long id; };
struct Order { long id; std::string note; long refund = 0; std::vector<int> parts; long currency = 978; long total; };
#endif

// Its padding is within what the allocator rounds it up to.
struct Rounded { char kind; long id; char colour; long total; };
struct Point { int x; int y; };

std::vector<Padded> padded;
std::vector<std::unique_ptr<Rounded>> rounded;
std::vector<Order> orders;
std::vector<long> numbers;
std::vector<std::string> lines;
std::unordered_map<int, int> table;
std::vector<Point *> points;
std::vector<char *> texts;
char *buffer;

void fill_padded(int capacity) {
    padded.reserve(capacity);
    for (int index = 0; index < COUNT; index++) {
        Padded &next = padded.emplace_back();
        next.kind = next.colour = next.weight = next.id = index;
    }
}

void padding() { fill_padded(COUNT); }

void both() { fill_padded(IS_CUT ? COUNT : 4 * COUNT); }

void rounding() {
    rounded.reserve(COUNT);
    for (int index = 0; index < COUNT; index++) rounded.emplace_back(new Rounded{char(index), index, char(index), index});
}

void fields() {
    orders.resize(COUNT);
    for (int index = 0; index < COUNT; index++) orders[index].id = orders[index].total = index + 1;
}

void vector() {
    numbers.reserve(IS_CUT ? COUNT : 5 * COUNT);
    for (int index = 0; index < COUNT; index++) numbers.push_back(index);
}

void growth() {
    if (IS_CUT) numbers.reserve(100000);
    for (int index = 0; index < 100000; index++) numbers.push_back(index + 1);
}

void strings() {
    lines.resize(1000);
    for (int index = 0; index < 1000; index++) {
        lines[index].reserve(IS_CUT ? 100 : 1000);
        lines[index].append(100, 'x').replace(0, 4, std::to_string(1000 + index));
    }
}

void buckets() {
    table.reserve(IS_CUT ? 100 : 100000);
    for (int index = 0; index < 100; index++) table[index] = index;
}

void tiny() {
    points.reserve(COUNT);
    Point *all = IS_CUT ? new Point[COUNT] : nullptr;
    for (int index = 0; index < COUNT; index++) {
        points.push_back(IS_CUT ? all + index : new Point);
        *points.back() = {index, -index};
    }
}

void copies() {
    texts.reserve(1000);
    std::string text(500, 'x');
    for (int index = 0; index < 1000; index++) texts.push_back(IS_CUT && index ? texts[0] : strdup(text.c_str()));
}

void unwritten() { buffer = (char *)memset(malloc(IS_CUT ? 100000 : 1000000), 1, 100000); }

// The capacity is spare at the peak, and used afterwards.
void later() {
    numbers.reserve(100000);
    buffer = (char *)memset(malloc(100000), 1, 100000);
    free(buffer);
    for (int index = 0; index < 100000; index++) numbers.push_back(index + 1);
}

// A field is idle at the peak, and used afterwards.
void refunds() {
    auto *kept = new std::vector<Order>(COUNT);
    for (int index = 0; index < COUNT; index++) (*kept)[index].id = (*kept)[index].total = index + 1;
    buffer = (char *)memset(malloc(100000), 1, 100000);
    free(buffer);
#ifndef CUT
    for (int index = 0; index < COUNT; index++) (*kept)[index].refund = index;
#endif
}

// An earlier moment is nearly as high as the peak.
void twin() {
    buffer = (char *)memset(malloc(900000), 1, 900000);
    free(buffer);
    unwritten();
}

int main(int, char **arguments) {
    const std::pair<const char *, void (*)()> ways[] = {
        {"padding", padding}, {"both", both},       {"rounding", rounding},   {"fields", fields}, {"vector", vector},
        {"growth", growth},   {"strings", strings}, {"buckets", buckets},     {"tiny", tiny},     {"copies", copies},
        {"later", later},     {"twin", twin},       {"unwritten", unwritten}, {"refunds", refunds},
    };
    for (auto [name, way] : ways) {
        if (strcmp(name, arguments[1]) == 0) way();
    }
}
