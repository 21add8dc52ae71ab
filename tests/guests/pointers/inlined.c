/* An inlined function returns early. No instruction has the line of its `return`. */
#include <stdlib.h>

__attribute__((noipa)) int is_bad(char *text) { return 1; }
__attribute__((noipa)) void complain(char *text) {}
__attribute__((noipa)) void go_on(char *text) {}

static inline char *parse(void)
{
    char *text = malloc(3000);
    if (is_bad(text)) {
        complain(text); /* [complained] */
        return NULL;
    }
    return text;
}

int main(void)
{
    for (int i = 0; i < 10; i++)
        go_on(parse());
}
