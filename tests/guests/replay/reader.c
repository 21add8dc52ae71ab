/* Allocates as much as a shared mapping says once a line of input has come. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

int main(void)
{
    volatile char *size = mmap(NULL, 1, PROT_READ, MAP_SHARED, open("size", O_RDONLY), 0);

    printf("%c\n", *size);
    fflush(stdout);
    getchar();
    printf("%c\n", *size);
    return malloc(*size) == NULL;
}
