// A lost cycle, and the pointers into a block that are how C++ holds it.
#include <memory>
#include <string>
#include <vector>

struct Node { std::shared_ptr<Node> peer; char data[50000]; };
struct Counted { ~Counted() {} int value[5]; };
struct First { virtual ~First() {} virtual void first() {} long a; };
struct Second { virtual ~Second() {} virtual void second() {} long b; };
struct Both : First, Second {};

std::vector<char> *config;
std::string *text;
Counted *array;
Second *second;
long *sized, *stray;

void make_cycle() {
    auto a = std::make_shared<Node>(), b = std::make_shared<Node>();
    a->peer = b;
    b->peer = a;
}

int main() {
    config = new std::vector<char>(1000000);
    text = new std::string(300, 'x');
    array = new Counted[10];
    second = new Both;
    sized = new long[51];
    *sized++ = 400;
    stray = new long[70]() + 1;
    make_cycle();
}
