/* Uses commands and flags of file calls that the profiler lacks. */
#include "check.h"
#include <linux/fs.h>
#include <sys/uio.h>

int main(void) {
    int fd = open(".", O_TMPFILE | O_RDWR, 0600), number;
    fcntl(fd, F_SETLEASE, F_WRLCK);
    ioctl(fd, FS_IOC_GETFLAGS, &number);
    ioctl(fd, _IOR('z', 7, int), &number);
    ioctl(posix_openpt(O_RDWR | O_NOCTTY), TIOCSTI, "x");
    fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, 0, 4096);
    pwritev2(fd, &(struct iovec){ "x", 1 }, 1, 0, 0x40 /* RWF_ATOMIC, which older headers lack */);
}
