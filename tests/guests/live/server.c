/* A server with a spike at start-up, a cache that is never trimmed, and a leak. Each line that a client sends is a key. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct entry {
    struct entry *next;
    char key[32];
    char value[960];
};

static struct entry *cache;

static void load_configuration(void)
{
    char *text = malloc(8 << 20);

    memset(text, '#', 1024);
    free(text);
}

static void remember(const char *key)
{
    struct entry *entry = calloc(1, sizeof *entry);

    snprintf(entry->key, sizeof entry->key, "%s", key);
    entry->next = cache;
    cache = entry;
}

static int is_valid(const char *key)
{
    char *copy = malloc(200);

    snprintf(copy, 200, "%s", key);
    if (copy[0] == '!')
        return 0; /* This forgets to free the copy. */
    free(copy);
    return 1;
}

static void serve(int client)
{
    FILE *requests = fdopen(client, "r");
    char line[32];

    while (fgets(line, sizeof line, requests))
        if (is_valid(line))
            remember(line);
    fclose(requests);
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = { AF_INET, htons(atoi(argv[1])), { htonl(INADDR_LOOPBACK) } };
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    load_configuration();
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8))
        return 1;
    puts("ready");
    fflush(stdout);
    for (;;)
        serve(accept(listener, NULL, NULL));
}
