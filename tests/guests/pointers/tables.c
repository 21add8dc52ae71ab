/* Containers of the program's own, which move their pointers as they grow. Two lines fill each. */
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))

struct entry {
    struct entry *next;
    unsigned key;
    char payload[188];
};

struct entry **buckets;
size_t bucket_count;
char **grown, **copied;
size_t grown_count, copied_count, copied_room;
/* Every block passes through here first. */
void *latest;

APART void *make(size_t size)
{
    return latest = calloc(1, size);
}

APART void spread(void)
{
    struct entry **larger = calloc(2 * bucket_count, sizeof *larger);

    for (size_t i = 0; i < bucket_count; i++) {
        for (struct entry *entry = buckets[i], *next; entry; entry = next) {
            next = entry->next;
            entry->next = larger[entry->key % (2 * bucket_count)];
            larger[entry->key % (2 * bucket_count)] = entry;
        }
    }
    free(buckets);
    buckets = larger;
    bucket_count *= 2;
}

APART void make_room(void)
{
    grown = realloc(grown, (grown_count + 2) * sizeof *grown);
    if (copied_count + 2 > copied_room) {
        char **larger = malloc(2 * copied_room * sizeof *larger);

        memcpy(larger, copied, copied_count * sizeof *larger);
        free(copied);
        copied = larger;
        copied_room *= 2;
    }
}

APART void first_way(unsigned key, struct entry **list)
{
    struct entry *listed = make(500);
    struct entry *entry = make(sizeof *entry);

    entry->key = key;
    entry->next = buckets[key % bucket_count];
    buckets[key % bucket_count] = entry; /* [first bucket] */
    grown[grown_count++] = make(300);    /* [first grown] */
    copied[copied_count++] = make(400);  /* [first copied] */
    listed->next = *list;
    *list = listed; /* [first listed] */
}

APART void second_way(unsigned key, struct entry **list)
{
    struct entry *listed = make(500);
    struct entry *entry = make(sizeof *entry);

    entry->key = key;
    entry->next = buckets[key % bucket_count];
    buckets[key % bucket_count] = entry; /* [second bucket] */
    grown[grown_count++] = make(300);    /* [second grown] */
    copied[copied_count++] = make(400);  /* [second copied] */
    listed->next = *list;
    *list = listed; /* [second listed] */
}

int main(void)
{
    struct entry *list = NULL;

    buckets = calloc(bucket_count = 4, sizeof *buckets);
    copied = malloc((copied_room = 4) * sizeof *copied);
    for (unsigned i = 0; i < 600; i++) {
        if (i > 3 * bucket_count)
            spread();
        make_room();
        (i % 3 ? first_way : second_way)(i * 2654435761u >> 7, &list);
    }
    latest = NULL;
    exit(0);
}
