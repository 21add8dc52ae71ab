// Loses blocks that have no vtable, so that only the code that received them can tell their types.
#include <cstdlib>
#include <vector>

void *volatile sink;

struct Image {
    std::vector<char> thumbnail, pixels;
    explicit Image(int bytes) : pixels(bytes, 1) {}
};
struct Attachment { long length; void *data; };
struct Message { long number; Attachment *attachment; };
struct Header { long length; void *first; };

[[gnu::noinline]] void by_constructor() { sink = new Image(300000); }

[[gnu::noinline]] void by_variable() {
    auto *message = static_cast<Message *>(malloc(sizeof(Message)));
    sink = message;
    message->attachment = new Attachment{200000, calloc(200000, 1)};
}

// The struct is only the start of its block.
[[gnu::noinline]] void with_trailer() {
    auto *header = static_cast<Header *>(malloc(sizeof(Header) + 100000));
    sink = header;
    header->first = malloc(1);
}

// A pointer to a struct of the block's size is in scope, and points elsewhere.
[[gnu::noinline]] void beside_another(Image *image) {
    void **raw = static_cast<void **>(calloc(1, sizeof(Image)));
    sink = raw;
    raw[3] = calloc(50000, 1);
    sink = image;
}

int main() {
    by_constructor();
    by_variable();
    with_trailer();
    Image image(0);
    beside_another(&image);
}
