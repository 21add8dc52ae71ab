// Blocks pass through one container on their way to another, or lose their pointers in unusual ways.
#include <cstdlib>
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

#define APART __attribute__((noipa))

std::vector<char *> &history = *new std::vector<char *>;
std::map<int, std::string> names;

APART std::vector<char *> make_all()
{
    std::vector<char *> made;
    for (int i = 0; i < 20; i++)
        made.push_back(new char[9000]);
    return made;
}

APART void copy_all()
{
    for (char *block : make_all())
        history.push_back(block); // [copied]
    for (int i = 0; i < 900; i++)
        names[i] = "short"; // [named]
}

struct Job {
    void *data;
};
void *volatile cache[100];

APART Job *make_job() { return new Job{malloc(2000)}; }

APART void unwrap(int i)
{
    Job *job = make_job();
    cache[i] = job;
    cache[i] = job->data; // [unwrapped]
    delete job;
}

struct {
    void *pending;
    void *kept[100];
} state;

APART void receive() { state.pending = malloc(3000); }

APART void split_request(int i)
{
    state.kept[i] = state.pending; // [split]
    state.pending = nullptr;
}

void **inbox, **archive;

APART void **make_array(int count) { return (void **)calloc(count, sizeof(void *)); }

APART void fill_inbox()
{
    inbox = make_array(50);
    for (int i = 0; i < 50; i++)
        inbox[i] = malloc(4000);
}

APART void archive_inbox()
{
    archive = make_array(80);
    for (int i = 0; i < 50; i++)
        ((void *volatile *)archive)[i] = inbox[i]; // [archived]
    free(inbox);
    inbox = nullptr;
}

struct Task {
    Task *next;
    char payload[1492];
};
Task *volatile pending, *volatile done;

APART void submit() { pending = new Task{pending}; }

APART void finish()
{
    Task *task = pending;
    pending = task->next;
    task->next = done;
    done = task; // [finished]
}

char *volatile body, *volatile header;

APART char *make_body() { return (char *)malloc(5000) + 256; }
APART void keep_body() { body = make_body(); }
APART void drop_body() { body = nullptr; } // [dropped]
APART void keep_header() { header = (char *)malloc(777); }
APART void read_header() { (void)!read(0, (void *)&header, sizeof header); }
APART void clear_header() { header = nullptr; }

int main()
{
    keep_body();
    drop_body();
    keep_header();
    read_header();
    clear_header();
    copy_all();
    fill_inbox();
    archive_inbox();
    for (int i = 0; i < 100; i++) {
        unwrap(i);
        receive();
        split_request(i);
        submit();
    }
    while (pending)
        finish();
    // This makes the peak.
    inbox = make_array(50000);
}
