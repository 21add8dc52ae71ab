/* Keeps a block for each line of its input. At "spin" it goes on allocating for ever, with no more input. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct kept {
    struct kept *next;
    char text[992];
};

static struct kept *history;

static void keep(const char *line)
{
    struct kept *new = malloc(sizeof *new);

    strcpy(new->text, line);
    new->next = history;
    history = new;
}

int main(void)
{
    char line[100];

    while (fgets(line, sizeof line, stdin)) {
        keep(line);
        fputs(line, stdout);
        fflush(stdout);
        while (!strcmp(line, "spin\n")) {
            for (volatile int turn = 0; turn < 100000; turn++)
                ;
            keep(line);
        }
    }
    return 0;
}
