/* Each side sees the other's stores with no syscall between, and SIGKILL loses none. */
#include "pair.h"

/* The file is sparse, and larger than the guest's memory. */
#define SIZE (200L << 30)
#define PLACES 300

/* Consecutive places fall in different 4 KiB of a 64 KiB page. */
static long place(int number) { return 64 * PAGE + number * (SIZE / PLACES / (16 * PAGE) * (16 * PAGE) + PAGE); }

static void prepare(void) { ftruncate(file, SIZE); }

static void outside(void) {
    volatile char *bytes = map(0, SIZE, RW);
    for (int round = 1; round < 100; round++) {
        bytes[0] = round;
        while (bytes[1] != round) {}
    }
    for (int i = 0; i < PLACES; i++) pwrite(file, "w", 1, place(i));
    bytes[0] = 100;
    while (bytes[1] != 100) {}
    bytes[0] = 'O';
    kill(inside_pid, SIGKILL);
    SHOW(wait_for_inside());
    int kept = 0;
    for (int i = 0; i < PLACES; i++) kept += bytes[place(i)] == 'w' && bytes[place(i) + 1] == 's';
    SHOW(kept);
    SHOW(bytes[0]);
    SHOW(bytes[1]);
}

static void inside(void) {
    /* The first page is a private copy, then read-only, and only then writable. */
    int reader = open("data", O_RDONLY), seen = 0;
    volatile char *private = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, reader, 0);
    seen += private[2];
    volatile char *read_only = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, reader, 0);
    for (int i = 0; i < PLACES; i++) seen += read_only[place(i)];
    while (read_only[0] != 1) {}
    volatile char *bytes = map(0, PAGE, RW);
    for (int round = 1; round < 100; round++) {
        while (read_only[0] != round) {}
        bytes[1] = round;
    }
    while (bytes[0] != 100) {}
    SHOW(private[1]);
    for (int i = 0; i < PLACES; i++) {
        seen += read_only[place(i)] == 'w';
        char *page = map(place(i), PAGE, RW);
        page[1] = 's';
        munmap(page, PAGE);
    }
    SHOW(seen);
    bytes[1] = 100;
    for (;;) {}
}
