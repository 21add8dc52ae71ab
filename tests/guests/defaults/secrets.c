// Prints eight bytes from the source that its argument names.
#define _GNU_SOURCE
#include <fcntl.h>
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

static unsigned long long in_data;

int main(int count, char **arguments) {
    const char *source = arguments[1];
    unsigned long long word = 0;
    if (source[0] == '/') read(open(source, O_RDONLY), &word, sizeof word);
    if (!strcmp(source, "getrandom")) getrandom(&word, sizeof word, 0);
    if (!strcmp(source, "nonblocking")) getrandom(&word, sizeof word, GRND_NONBLOCK);
    if (!strcmp(source, "into-data")) getrandom(&in_data, sizeof word, GRND_NONBLOCK), word = in_data;
    if (!strcmp(source, "syscall")) syscall(SYS_getrandom, &word, sizeof word, GRND_NONBLOCK);
    if (!strcmp(source, "arc4random")) arc4random_buf(&word, sizeof word);
    if (!strcmp(source, "rdrand")) _rdrand64_step(&word);
    if (!strcmp(source, "rdseed")) _rdseed64_step(&word);
    if (!strcmp(source, "insecure")) getrandom(&word, sizeof word, GRND_INSECURE);
    if (!strcmp(source, "auxv")) memcpy(&word, (void *)getauxval(AT_RANDOM), sizeof word);
    if (!strcmp(source, "mktemp")) {
        char name[] = "nameXXXXXX";
        memcpy(&word, mktemp(name) + 2, sizeof word);
    }
    printf("%llx\n", word);
}
