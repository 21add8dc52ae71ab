// Containers of each kind are filled from one call stack, and all are freed before the exit.
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

struct Reply {
    std::string body;
};
struct Session {
    int id;
    Reply last;
};
struct Shape {
    virtual ~Shape() = default;
};
struct Mesh : Shape {
    std::vector<double> points = std::vector<double>(1000, 1.0);
};
struct Server {
    std::map<int, Session> sessions;
    std::deque<Reply> recent;
    std::unordered_map<int, Reply> by_key;
    std::list<std::shared_ptr<Reply>> shared;
    std::vector<std::unique_ptr<Shape>> shapes;
};

Server server;
// It points into a node of the map, and must not take the map by that node's links.
Session *newest;

__attribute__((noinline)) Reply render(int key) { return {std::string(9999, 'a' + key % 26)}; }

int main() {
    std::vector<Reply> batch;
    batch.reserve(50);
    for (int key = 0; key < 1000; key++) {
        Reply reply = render(key);
        switch (key % 25) {
        case 0: batch.push_back(std::move(reply)); break;
        case 1 ... 2: server.shared.push_back(std::make_shared<Reply>(std::move(reply))); break;
        case 3 ... 5: server.by_key[key] = std::move(reply); break;
        case 6 ... 12: server.recent.push_back(std::move(reply)); break;
        default: newest = &server.sessions[key], newest->last = std::move(reply);
        }
    }
    for (int count = 0; count < 30; count++) server.shapes.push_back(std::make_unique<Mesh>());
    volatile int spin = 0;
    while (spin < 500000) spin = spin + 1;
    return batch.size() != 40;
}
