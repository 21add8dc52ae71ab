import mmap


def grab():
    pages = mmap.mmap(-1, 30 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    pages[::4096] = bytes(7680)
    return pages


kept = grab()
