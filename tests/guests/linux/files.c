#include "check.h"
#include <dirent.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <sys/xattr.h>

static char text[4200];
static struct stat info, other;

static void data(void) {
    int fd = open("a", O_RDWR | O_CREAT | O_EXCL, 0666);
    SHOW(open("a", O_RDWR | O_CREAT | O_EXCL, 0666));
    SHOW(write(fd, "hello world", 11));
    SHOW(pwrite(fd, "W", 1, 6));
    SHOW(lseek(fd, -5, SEEK_END));
    SHOW(lseek(fd, -50, SEEK_CUR));
    SHOW(readv(fd, (struct iovec[]){ { text, 2 }, { NULL, 0 }, { text + 2, 50 } }, 3));
    TEXT(text);
    SHOW(ftruncate(fd, 5000));
    SHOW(fallocate(fd, 0, 5000, 1000));
    SHOW((fstat(fd, &info), info.st_size));
    SHOW(info.st_mode);
    SHOW(fcntl(fd, F_SETFL, O_APPEND));
    SHOW(fcntl(dup(fd), F_GETFL));
    SHOW((lseek(fd, 0, SEEK_SET), write(fd, "!", 1), lseek(fd, 0, SEEK_CUR)));
    SHOW(fcntl(fcntl(fd, F_DUPFD_CLOEXEC, 40), F_GETFD));
    SHOW(dup2(fd, 41));
    SHOW((close(40), fcntl(fd, F_DUPFD, 40)));
    SHOW(syscall(SYS_close_range, 40, ~0U, 0));
    SHOW(close(41));
    int copy = creat("copy", 0600);
    off_t offset = 6;
    SHOW(sendfile(copy, fd, &offset, 5));
    SHOW(copy_file_range(fd, &offset, copy, NULL, 100, 0));
    SHOW(offset);
    SHOW(read(copy, text, 1));
    SHOW(isatty(copy));
    SHOW(IN_CHILD(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 110, 110 }); SHOW(write(copy, text, 9)); write(copy, text, 9)));
    SHOW(IN_CHILD(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, 3 }); SHOW(creat("never", 0600))));
    SHOW(access("never", F_OK));
}

static void bad_pointers(void) {
    int fd = open("a", O_RDWR);
    char *edge = (char *)mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4096;
    munmap(edge, 4096);
    SHOW(read(fd, BAD, 10));
    SHOW(read(fd, (void *)"read-only", 5));
    SHOW(lseek(fd, 0, SEEK_CUR));
    SHOW(read(fd, edge - 3, 10));
    SHOW(write(fd, BAD, 10));
    SHOW(writev(fd, BAD, 1));
    SHOW(open(BAD, O_RDONLY));
    SHOW(open(edge - 3, O_RDONLY));
    SHOW(syscall(SYS_fstat, fd, BAD));
    SHOW(syscall(SYS_getcwd, BAD, 4096));
    SHOW(syscall(SYS_clock_gettime, CLOCK_REALTIME, -1L));
    SHOW(syscall(SYS_uname, BAD));
    SHOW(pipe(BAD));
    SHOW(execve("/bin/true", BAD, NULL));
    SHOW(dup(0));
}

static void names(void) {
    SHOW(mkdir("d", 0777));
    SHOW(mkdir("d/e/", 0777));
    SHOW(symlink("d/e", "link"));
    SHOW(symlink("loop", "loop"));
    SHOW(symlink("../../target", "d/e/dangling"));
    SHOW(open("loop", O_RDONLY));
    SHOW(open("link", O_RDONLY | O_NOFOLLOW));
    SHOW(open("a/", O_RDONLY));
    SHOW(open("a/../a", O_RDONLY));
    SHOW(open("", O_RDONLY));
    SHOW(open("d", O_WRONLY));
    SHOW(close(creat("link/dangling", 0600)));
    SHOW(access("target", R_OK | W_OK));
    SHOW((stat("link/..", &info), stat("d", &other), info.st_ino == other.st_ino));
    SHOW((lstat("link", &info), S_ISLNK(info.st_mode)));
    SHOW(readlink("link", text, 2));
    SHOW(readlink("a", text, 9));
    SHOW(link("a", "d/b"));
    SHOW((stat("a", &info), stat("d/b", &other), info.st_ino == other.st_ino && info.st_nlink == 2));
    SHOW(renameat2(AT_FDCWD, "copy", AT_FDCWD, "a", RENAME_NOREPLACE));
    SHOW(rmdir("d"));
    SHOW(unlink("d"));
    int directory = open("d", O_RDONLY | O_DIRECTORY);
    SHOW(chdir("link"));
    SHOW(rename("../../d", "../../moved"));
    TEXT(strrchr(getcwd(text, sizeof text), '/') - 6);
    SHOW(faccessat(directory, "b", R_OK, 0));
    SHOW((fchdir(directory), chdir("..")));
    struct dirent **list;
    for (int count = scandir(".", &list, NULL, alphasort), i = 0; i < count; i++)
        printf("%s:%d ", list[i]->d_name, list[i]->d_type);
    memset(text, 'x', sizeof text - 1);
    SHOW(open(text, O_RDONLY));
}

static void attributes(void) {
    SHOW((umask(077), close(creat("private", 0666)), stat("private", &info), info.st_mode));
    SHOW((chmod("private", 0451), stat("private", &info), info.st_mode));
    SHOW(utimensat(AT_FDCWD, "a", (struct timespec[]){ { 0, UTIME_OMIT }, { 1234567, 89 } }, 0));
    SHOW((stat("a", &info), info.st_mtim.tv_sec + info.st_mtim.tv_nsec));
    time_t before = time(NULL);
    SHOW((truncate("a", 1), stat("a", &info), before - 1 <= info.st_mtime && info.st_mtime <= time(NULL) + 1));
    SHOW(setxattr("a", "user.x", "abc", 3, 0));
    SHOW(setxattr("a", "user.x", "abc", 3, XATTR_CREATE));
    SHOW(getxattr("a", "user.x", NULL, 0));
    SHOW(getxattr("a", "user.x", text, 2));
    SHOW(listxattr("a", text, 100));
    SHOW((removexattr("a", "user.x"), getxattr("a", "user.x", text, 9)));
}

int main(void) {
    umask(022);
    mkdir("work", 0777);
    chdir("work");
    data();
    bad_pointers();
    names();
    attributes();
    return system("cd ..; rm -r work");
}
