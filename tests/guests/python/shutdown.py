"""A child waits in the middle of its shutdown, while its parent allocates so many blocks of such a size."""
import os
import sys


class Pause:
    def __del__(self):
        os.write(has_stopped[1], b"x")
        os.read(may_go_on[0], 1)


def work():
    import stockroom
    import cellar

    stockroom.fill()
    for _ in range(30):
        cellar.JARS.append(bytes(100_000))
    cellar.pause = Pause()


has_stopped, may_go_on = os.pipe(), os.pipe()
if os.fork() == 0:
    work()
else:
    os.read(has_stopped[0], 1)
    LATE = []
    for _ in range(int(sys.argv[1])):
        LATE.append(bytes(int(sys.argv[2])))
    # A better moment is taken only when enough time has passed.
    for _ in range(100):
        sum(range(5000))
    os.write(may_go_on[1], b"x")
    os.wait()
