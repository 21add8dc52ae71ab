"""A child fills two objects that it has inherited. Only one of them has a second holder."""
import os


class Side:
    pass


PAIR = (Side(), Side())
SECOND = [[PAIR[0]]]
if os.fork() == 0:
    PAIR[0].shared = [bytes(1000) for _ in range(5000)]
    PAIR[1].own = [bytes(1000) for _ in range(2000)]
else:
    os.wait()
