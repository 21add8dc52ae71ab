/* A function loses a block and ends in a tail call, whose frame takes the place of its own. */
#include <stdlib.h>

__attribute__((noipa)) void use(char **text) {}

__attribute__((noipa)) void finish(void)
{
    volatile long scratch[8];
    for (int i = 0; i < 8; i++)
        scratch[i] = 0;
    use(NULL);
}

__attribute__((noipa)) void work(int count)
{
    if (count) {
        char *text = malloc(7000);
        use(&text); /* [used] */
    }
    finish();
}

int main(int count, char **arguments)
{
    work(count);
    return rand() < 0;
}
