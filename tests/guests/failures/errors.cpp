// Error paths that are easy to misjudge. The argument chooses one.
#include <csignal>
#include <cstdlib>
#include <new>
#include <string_view>
#include <unistd.h>

static void *make() { return malloc(40); }

static void first_pair()
{
    void *left = make();
    void *right = make();
    if (!right)
        return;
    free(left);
    free(right);
}

static void second_pair()
{
    void *left = make();
    void *right = make();
    if (!right)
        return;
    free(left);
    free(right);
}

struct Noted {
    ~Noted() {}
};

#ifdef POOL
alignas(16) static char pool[4096];
void *operator new(size_t) { return pool; }
#endif

static void unchecked() { free(&(*(char *)malloc(10) = 1)); }

static bool malloc_works()
{
    void *block = malloc(10);
    free(block);
    return block;
}

static bool load()
{
    void **document = (void **)make();
    if (!document)
        return false;
    *document = malloc(5000);
    if (!malloc_works())
        return false;
    free(*document);
    free(document);
    return true;
}

int main(int, char **arguments)
{
    std::string_view way = arguments[1];
    if (way == "pairs") {
        first_pair();
        second_pair();
    } else if (way == "chain") {
        // The clean run loses one link, and a failure two.
        void *scratch = malloc(10);
        void *volatile head = nullptr;
        for (int links = scratch ? 1 : 2; links > 0; links--)
            head = new void *(head);
        head = nullptr;
        free(scratch);
    } else if (way == "exit") {
        // The clean run leaves the table to the end of the process, but frees the buffer.
        void *volatile table = malloc(100);
        void *volatile buffer = malloc(200);
        if (!malloc_works())
            return 1;
        free(buffer);
        exit(0);
    } else if (way == "message") {
        // Every run loses the parser, and a failure only adds a message to that.
        void **volatile parser = new void *;
        *parser = malloc_works() ? nullptr : malloc(30);
        parser = nullptr;
    } else if (way == "twins") {
        // The clean run keeps one block of a line and frees its twin, which a failure loses.
        static void *volatile kept;
        kept = make();
        void *volatile twin = make();
        if (!malloc_works())
            return 1;
        free(twin);
        exit(0);
    } else if (way == "body") {
        // The clean run loses an empty block of the line from which a failure loses a full one.
        if (load())
            make();
    } else if (way == "local") {
        thread_local Noted noted;
    } else if (way == "pool") {
        new int;
        unchecked();
    } else if (void *block = malloc(10)) {
        free(block);
    } else if (way == "alarm") {
        alarm(1);
        pause();
    } else {
        signal(SIGTERM, [](int) {});
        pause();
    }
}
