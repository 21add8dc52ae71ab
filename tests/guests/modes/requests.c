/* Client requests as Valgrind's own header makes them. */
#include <stdlib.h>
#include <valgrind/valgrind.h>

int main(void) {
    void *volatile kept = malloc(4321);
    VALGRIND_PRINTF("%s %5d|%-4x|%lu %c%% %d %d %d\n", "text", -12, 255, 1UL << 40, 'z', 1, 2, 3);
    VALGRIND_MONITOR_COMMAND("xtm out/xtree");
    VALGRIND_MONITOR_COMMAND("nonsense");
    return RUNNING_ON_VALGRIND;
}
