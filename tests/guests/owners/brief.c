/* Its peak lasts to its end, when a scratch register still points to what only `main` had. */
#include <stdlib.h>
#include <string.h>

int main(void)
{
    char *table = malloc(2000000);
    memset(table, 1, 2000000);
    return 0;
}
