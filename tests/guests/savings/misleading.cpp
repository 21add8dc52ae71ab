// Each way looks like a saving that would not hold, or not yet.
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

std::vector<std::vector<int>> rows;
std::vector<FILE *> files;
char *volatile latest;

struct Flags {
    unsigned short first;
    unsigned second, third;
    unsigned short small : 4;
    unsigned wide : 27;
    unsigned short middle : 14;
    unsigned last;
};
std::vector<Flags> flags;

int main(int, char **arguments)
{
    std::string_view way = arguments[1];
    void *volatile scratch = malloc(100);
    if (way == "filled") {
        rows.resize(2000);
        for (auto &row : rows)
            row.reserve(500);
    }
    for (unsigned i = 0; way == "files" && i < 200; i++) {
        files.push_back(fopen(arguments[0], "r"));
        fgetc(files.back());
    }
    for (unsigned i = 0; way == "lost" && i < 200; i++)
        latest = (char *)calloc(1, 1000), *latest = 1;
    if (way == "bits") {
        flags.reserve(20000);
        for (unsigned i = 0; i < 20000; i++)
            flags.push_back({(unsigned short)i, i, i, 1, i, 2, i});
    }
    free(scratch);
    int number = 0;
    for (auto &row : rows) {
        while (row.size() < 500)
            row.push_back(++number);
    }
}
