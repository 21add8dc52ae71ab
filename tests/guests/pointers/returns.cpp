// Early returns that share the function's exit, a reference that owns, and an owner to which padding points.
#include <cstdlib>
#include <cstring>

#define APART __attribute__((noipa))

struct Status {
    char *text = nullptr;
    ~Status() { free(text); }
};

APART bool is_bad(void *, Status *) { return true; }

APART Status look_up()
{
    Status status;
    char *cursor = (char *)malloc(1000);
    if (is_bad(cursor, &status))
        return Status();
    free(cursor);
    return Status();
}

struct Document {
    char text[2000];
};

APART int render()
{
    Document &document = *new Document;
    if (is_bad(&document, nullptr))
        return 1;
    delete &document;
    return 0;
}

struct Holder {
    Document *document;
};

struct Padded {
    char flag;
    alignas(16) long count;
};

Holder *volatile current;
Padded *volatile latest;

APART void hold()
{
    Document *document = new Document;
    Padded *padded = new Padded;
    Holder *holder = new Holder{document};
    memcpy((char *)padded + sizeof holder, &holder, sizeof holder);
    current = holder;
    latest = padded;
}

int main()
{
    for (int i = 0; i < 10; i++) {
        look_up();
        render();
        hold();
        current = nullptr; // [dropped]
        latest = nullptr;
    }
}
