/* Three tests. The arguments are the copies that one of them makes, and the bytes that another holds. */
#include <stdlib.h>

static void encode(int copies) {
    for (int copy = 0; copy < copies; copy++) free(malloc(64));
}

void test_request(int copies) {
    for (int request = 0; request < 1000; request++) encode(copies);
}

void test_hold(int bytes) { free(malloc(bytes)); }

void test_idle(void) {}

int main(int count, char **words) {
    test_request(atoi(words[1]));
    test_hold(atoi(words[2]));
    test_idle();
}
