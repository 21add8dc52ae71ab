// Two lists and an array are filled from one call stack, and all are freed before the exit.
#include <stdlib.h>
#include <string.h>

struct entry {
    struct entry *next;
    char *text;
};
struct server {
    struct entry *sessions, *recent;
} server;

__attribute__((noinline)) struct entry *render(int key) {
    struct entry *entry = malloc(sizeof *entry);
    entry->next = NULL;
    entry->text = memset(malloc(10000), 1 + key % 26, 10000);
    return entry;
}

__attribute__((noinline)) void release(struct entry *entry) {
    while (entry) {
        struct entry *next = entry->next;
        free(entry->text);
        free(entry);
        entry = next;
    }
}

int main(void) {
    struct entry *batch = NULL;
    for (int key = 0; key < 1000; key++) {
        struct entry *entry = render(key);
        if (key % 10 == 0) entry->next = batch, batch = entry;
        else if (key % 10 < 4) entry->next = server.recent, server.recent = entry;
        else entry->next = server.sessions, server.sessions = entry;
    }
    release(server.sessions);
    release(server.recent);
    release(batch);
}
