// Lets its clock lag, writes a file, and gives a stamp the date that it then reads. It prints that date, and how
// many whole seconds its monotonic clock has moved.
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int main(void) {
    struct timespec began, ended, date;
    char byte;
    clock_gettime(CLOCK_MONOTONIC, &began);
    int stamp = creat("stamp", 0644);
    // The clock stands still while a read waits for a pipe's writer.
    while (read(0, &byte, 1) == 1) {}
    write(creat("output", 0644), "x", 1);
    clock_gettime(CLOCK_REALTIME, &date);
    futimens(stamp, (struct timespec[]){date, date});
    clock_gettime(CLOCK_MONOTONIC, &ended);
    printf("%ld.%09ld %ld\n", date.tv_sec, date.tv_nsec, ended.tv_sec - began.tv_sec);
}
