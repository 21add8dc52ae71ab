// A global map knows the edges by their addresses, and a local vector owns them.
#include <map>
#include <memory>
#include <vector>

struct Edge {
    char name[5000];
};
std::map<Edge *, int> visits;

int main()
{
    std::vector<std::unique_ptr<Edge>> edges;
    for (int i = 0; i < 100; i++) {
        edges.push_back(std::make_unique<Edge>()); // [owned]
        visits[edges.back().get()] = i;
    }
}
