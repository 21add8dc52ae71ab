/* Allocates a copy of everything that differs between machines, so that any leak changes the profile. */
#define _GNU_SOURCE
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static FILE *report;
#define KEEP(...) ({ char *copy; asprintf(&copy, __VA_ARGS__); fprintf(report, "%s\n", copy); })

int main(int argc, char **argv) {
    char host[256], *temporary;
    struct stat status;
    struct rlimit files;
    time_t now = time(NULL);
    report = fopen("report", "w");
    for (char **text = argv; *text; text++) KEEP("%s", *text);
    for (char **text = environ; *text; text++) KEEP("%s", *text);
    KEEP("%s %s %s", getcwd(NULL, 0), realpath("/proc/self/exe", NULL), realpath("../beside", NULL));
    gethostname(host, sizeof host), getrlimit(RLIMIT_NOFILE, &files);
    KEEP("%s %s %o %lu %s", getpwuid(getuid())->pw_name, host, umask(0), files.rlim_cur, ctime(&now));
    for (int fd = 0; fd < 10; fd++)
        if (!fstat(fd, &status)) KEEP("%d %o %lu %d %ld", fd, status.st_mode, status.st_ino, isatty(fd), lseek(fd, 0, SEEK_CUR));
    asprintf(&temporary, "%s/XXXXXX", getenv("TMPDIR"));
    fstat(mkstemp(temporary), &status);
    KEEP("%s %d %lu", temporary, status.st_uid, status.st_dev);
    puts("done");
}
