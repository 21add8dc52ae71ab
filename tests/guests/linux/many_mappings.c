/* Maps far more files than it may have open, and then renames, deletes, grows and shrinks them. */
#include "figures.h"
#include <dlfcn.h>

#define FILES 20000

static int *maps[FILES];

static char *name(int number) {
    static char text[32];
    sprintf(text, "files/%d", number);
    return text;
}

static int stored_in(const char *path, long offset) {
    int value = -1, fd = open(path, O_RDONLY);
    pread(fd, &value, sizeof value, offset);
    close(fd);
    return value;
}

int main(void) {
    int mapped = 0, read_back = 0, written = 0;
    mkdir("files", 0700);
    for (int i = 0; i < FILES; i++) {
        int fd = i % 4 == 3 ? memfd_create("page", 0) : open(name(i), O_RDWR | O_CREAT | O_TRUNC, 0600);
        write(fd, &i, sizeof i);
        maps[i] = mmap(NULL, 3 * PAGE, RW, i % 4 == 2 ? MAP_PRIVATE : MAP_SHARED, fd, 0);
        mapped += maps[i] != MAP_FAILED;
        close(fd);
        if (i % 4 == 2) unlink(name(i));
    }
    SHOW(mapped);
    for (int i = 0; i < FILES; i++) read_back += (*maps[i])++ == i;
    SHOW(read_back);

    int last = FILES - 4;
    rename(name(last), "renamed");
    SHOW(IN_CHILD(maps[last][PAGE / 4] = 1));
    truncate("renamed", 3 * PAGE);
    maps[last][2 * PAGE / 4] = 7;
    SHOW(stored_in("renamed", 2 * PAGE));
    truncate("renamed", 4);
    SHOW(IN_CHILD(maps[last][2 * PAGE / 4] = 1));
    rename("renamed", name(last));

    int fd = open(name(last + 1), O_RDWR | O_APPEND);
    int *appending = mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0);
    SHOW(*appending);
    munmap(appending, PAGE);
    SHOW(lseek(fd, 0, SEEK_END));

    void *(*allocate)(void) = dlsym(dlopen("./late.so", RTLD_NOW), "allocate_late");
    SHOW(allocate() != NULL);

    for (int i = 0; i < FILES; i++) {
        munmap(maps[i], 3 * PAGE);
        written += stored_in(name(i), 0) == i + 1;
        unlink(name(i));
    }
    SHOW(written);

    fd = open("appended", O_RDWR | O_APPEND | O_CREAT | O_TRUNC, 0600);
    write(fd, &mapped, sizeof mapped);
    *(int *)mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0) = 5;
    SHOW(stored_in("appended", 0));
    SHOW(lseek(fd, 0, SEEK_END));
}
