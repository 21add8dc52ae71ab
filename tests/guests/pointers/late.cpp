// Each structure is in use at the peak or for long, and is lost only afterwards.
#include <cstdlib>
#include <memory>
#include <vector>

#define APART __attribute__((noinline))

struct Document {
    std::shared_ptr<Document> self;
    char text[50000];
};

struct Builder {
    std::vector<char *> parts, open;
};

APART void add(Builder &builder)
{
    char *part = new char[100];
    builder.parts.push_back(part);
    builder.open.push_back(part);
    builder.open.pop_back();
}

APART void fill(Builder &builder)
{
    for (int i = 0; i < 200; i++)
        add(builder);
    throw 1;
}

APART void build()
{
    std::vector<int> cleaned_up;
    Builder *builder = new Builder;
    fill(*builder); // [thrown]
    delete builder;
}

APART void parse()
{
    auto document = std::make_shared<Document>();
    document->self = document;
    free(malloc(100000));
} // [parsed]

char *ring[4];
unsigned taken, given;

APART void put(char *text) { ring[given++ % 4] = text; }

APART void drain()
{
    for (int i = 0; i < 100; i++) {
        put(new char[300]);
        char *volatile text = ring[taken++ % 4];
        text = nullptr;
    }
}

APART void fail() { throw 1; }

APART void copy()
{
    char *original = new char[7000];
    delete new int;
    fail(); // [failed]
    delete[] original;
}

int main()
{
    try {
        copy();
    } catch (int) {
    }
    try {
        build();
    } catch (int) {
    }
    drain();
    parse();
}
