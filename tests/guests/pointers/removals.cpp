// Containers let go of pointers, and leave stale copies of them until they are destroyed.
#include <cstdlib>
#include <memory>
#include <queue>
#include <vector>

#define APART __attribute__((noinline))

template <size_t Size> struct Job {
    char text[Size];
};

struct Node {
    std::shared_ptr<Node> parent;
    std::vector<std::shared_ptr<Node>> children;
    char text[9000];
};

APART void skip_last(std::vector<Job<1000> *> &jobs)
{
    [[maybe_unused]] const Job<1000> &last = *jobs.back();
    jobs.pop_back(); // [popped]
}

APART void skip_first(std::queue<Job<2000> *> &jobs) { jobs.pop(); }      // [dequeued]
APART void skip_all(std::vector<Job<3000> *> &jobs) { jobs.clear(); }     // [cleared]

APART void abandon()
{
    std::vector<Job<4000> *> jobs;
    for (int i = 0; i < 30; i++)
        jobs.push_back(new Job<4000>);
} // [destroyed]

APART void grow_trees(std::shared_ptr<Node> &root)
{
    for (int tree = 0; tree < 10; tree++) {
        root = std::make_shared<Node>();
        for (int i = 0; i < 2; i++) {
            auto child = std::make_shared<Node>();
            child->parent = root;
            root->children.push_back(child);
        }
        root.reset(); // [uprooted]
    }
}

char *buffer;

APART void switch_to_malloc()
{
    buffer = (char *)malloc(500000); // [switched]
    buffer[0] = 1;
}

int main()
{
    std::vector<Job<1000> *> stack;
    std::queue<Job<2000> *> queue;
    std::vector<Job<3000> *> batch;
    for (int i = 0; i < 30; i++) {
        stack.push_back(new Job<1000>);
        queue.push(new Job<2000>);
        batch.push_back(new Job<3000>);
    }
    for (int i = 0; i < 30; i++) {
        skip_last(stack);
        skip_first(queue);
    }
    skip_all(batch);
    abandon();
    std::shared_ptr<Node> root;
    grow_trees(root);
    switch_to_malloc();
}
