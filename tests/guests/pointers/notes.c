/* Blocks from one line go several ways. Each comment in brackets marks the line that a test expects. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))

struct note {
    struct note *next;
    char *text;
};

char *current;
struct note *archive;
struct note *inbox;

APART char *compose(int size)
{
    char *text = malloc(size);

    strcpy(text, "note");
    return text;
}

APART void replace(char *text)
{
    current = text; /* [replace] */
}

APART struct note *wrap(char *text)
{
    struct note *note = calloc(1, sizeof *note);

    note->text = text; /* [wrap] */
    return note;
}

APART void file_away(struct note *note)
{
    note->next = archive;
    archive = note; /* [file_away] */
}

APART void discard(struct note *note)
{
    free(note); /* [discard] */
}

APART int skim(int is_dull)
{
    char *draft = compose(100);

    if (strlen(draft) == 4 && is_dull)
        return 1; /* [skim] */
    free(draft);
    return 0;
}

APART struct note *take(void)
{
    struct note *note = inbox;

    inbox = note->next;
    return note;
}

APART void answer(void)
{
    struct note *taken = take();

    free(taken->text);
    taken->text = NULL;
    fflush(stdout);
} /* [answer] */

int main(void)
{
    for (int i = 0; i < 100; i++) {
        char *text = compose(1000);

        replace(compose(500));
        discard(wrap(text));
        inbox = wrap(compose(9000));
        file_away(take());
        skim(i % 2);
        inbox = wrap(compose(1));
        answer();
    }
    return 0;
}
