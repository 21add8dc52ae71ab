"""Two lines fill each container."""

log = []
by_key = {}


class Page:
    def __init__(self):
        self.body = bytes(2967)  # [body]


def first_way(key):
    log.append(bytes(4967))  # [first log]
    page = Page()
    by_key[key] = page  # [first key]


def second_way(key):
    log.insert(0, bytes(4967))  # [second log]
    by_key.setdefault(key, Page())  # [second key]


for key in range(300):
    (first_way if key % 3 else second_way)(key)
