/* Copies a pipe on standard input both to a pipe on standard output and to the file that it is given. */
#include "check.h"

int main(int argc, char **argv) {
    int file = creat(argv[1], 0600);
    long count;
    while ((count = tee(0, 1, 50000, 0)) > 0) {
        for (long moved; count > 0; count -= moved)
            if ((moved = splice(0, NULL, file, NULL, count, 0)) <= 0) return 2;
    }
    return count != 0;
}
