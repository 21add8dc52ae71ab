/* /proc, /sys and /dev must agree with what the program knows of itself. */
#include "check.h"
#include <dirent.h>
#include <sched.h>
#include <sys/sysinfo.h>

static char text[65536], wanted[4200];

static char *contents(const char *path) {
    FILE *file = fopen(path, "r");
    size_t length = fread(text, 1, sizeof text - 1, file);
    for (size_t i = 0; i < length; i++) text[i] = text[i] ?: '|';
    text[length] = 0;
    fclose(file);
    return text;
}

static int entries(const char *path) {
    struct dirent **list;
    return scandir(path, &list, NULL, NULL) - 2;
}

static long field(const char *path, const char *name) { return atol(strstr(contents(path), name) + strlen(name)); }
static int occurrences(const char *in, const char *word) { return (in = strstr(in, word)) ? 1 + occurrences(in + 1, word) : 0; }
static void *idle(void *unused) { return (void *)(long)pause(); }

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t attributes;
    void *stack;
    size_t size;
    SHOW(strcmp(realpath("/proc/self/exe", NULL), realpath(argv[0], NULL)));
    SHOW(strcmp(realpath("/proc/self/cwd", NULL), realpath(".", NULL)));
    TEXT(contents("/proc/self/cmdline"));
    TEXT(contents("/proc/thread-self/comm"));
    SHOW(entries("/proc/self/fd") + entries("/dev/fd/"));
    pthread_create(&thread, NULL, idle, NULL);
    SHOW(entries("/proc/self/task") + field("/proc/self/status", "Threads:"));
    SHOW(access("/proc/thread-self/task", F_OK));
    SHOW(field("/proc/self/status", "\nPid:") == getpid() && atol(contents("/proc/self/stat")) == getpid());
    SHOW(occurrences(contents("/proc/self/stat"), " ") > 50);

    char *mapping = mmap(NULL, 64 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long before = field("/proc/self/status", "VmRSS:");
    SHOW((memset(mapping, 1, 32 << 20), (field("/proc/self/status", "VmRSS:") - before + 4096) / 8192));
    mprotect(mapping + 4096, 4096, PROT_READ | PROT_EXEC);
    sprintf(wanted, "%08lx-%08lx r-xp 00000000 00:00 0", (long)mapping + 4096, (long)mapping + 8192);
    SHOW(occurrences(contents("/proc/self/maps"), wanted) + occurrences(text, "[stack]") + occurrences(text, "/emumassif"));
    pthread_getattr_np(pthread_self(), &attributes), pthread_attr_getstack(&attributes, &stack, &size);
    SHOW((char *)&size > (char *)stack && (char *)&size < (char *)stack + size);

    SHOW(occurrences(contents("/proc/cpuinfo"), "processor\t") == sysconf(_SC_NPROCESSORS_ONLN));
    SHOW(field("/proc/meminfo", "MemTotal:") / 4 == get_phys_pages());
    SHOW(chdir("/proc/self") + access("../self/./maps", R_OK) + access("../../etc/passwd", R_OK));
    SHOW(open("/proc/self/fd/99", O_RDONLY));

    int ends[2];
    pipe(ends), dup2(ends[0], 0), write(ends[1], "through /dev/stdin", 18), close(ends[1]);
    TEXT(contents("/dev/stdin"));
    SHOW(read(open("/dev/urandom", O_RDONLY), text, 100) + (memcmp(text, text + 50, 50) != 0));
    SHOW(write(open("/dev/full", O_WRONLY), "x", 1));
    SHOW(*(char *)mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open("/dev/zero", O_RDONLY), 0));
}
