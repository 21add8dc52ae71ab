// Each container ends with 300 elements. Those that can have spare room or dropped elements have them.
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <queue>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

struct Reply {
    int key;
    std::string body;
    bool operator<(const Reply &other) const { return key < other.key; }
};
struct WideReply {
    std::string body;
    char padding[600];
};
struct {
    std::vector<Reply> vector;
    std::deque<Reply> deque;
    std::deque<WideReply> wide_deque;
    std::queue<Reply> queue;
    std::list<Reply> list;
    std::forward_list<Reply> forward_list;
    std::map<int, Reply> map;
    std::unordered_map<int, Reply> hashed;
    std::set<Reply> set;
} all;

Reply render(int key) { return {key, std::string(9999, 'a')}; }

int main() {
    for (int key = 0; key < 1000; key++) {
        all.queue.push(render(key));
        if (key >= 300) all.queue.pop();
    }
    for (int key = 0; key < 300; key++) {
        all.vector.push_back(render(key));
        if (key % 2) all.deque.push_back(render(key));
        else all.deque.push_front(render(key));
        all.wide_deque.push_front({render(key).body, {}});
        all.list.push_back(render(key));
        all.forward_list.push_front(render(key));
        all.map[key] = render(key);
        all.hashed[key] = render(key);
        all.set.insert(render(key));
    }
    // This makes a peak that no earlier moment is near.
    void *volatile ballast = operator new(10000000);
    operator delete(ballast);
}
