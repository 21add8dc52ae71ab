"""Each kind of holder keeps a number of bytes of its own, among cycles, weak references and stale words."""
import asyncio
import collections
import contextvars
import functools
import gc
import logging
import os
import sys
import threading
import weakref

UNIT = 100_000


def blob(units):
    return b"x" * int(units * UNIT)


class Plain:
    shared = blob(2)

    def __init__(self, units):
        self.body = blob(units)


class Slotted:
    __slots__ = ("body",)

    def __init__(self, units):
        self.body = blob(units)


class Pricer:
    def __init__(self):
        self.table = blob(0.04)

    @functools.lru_cache(maxsize=None)
    def price(self):
        return 1

    @functools.lru_cache(maxsize=1000)
    def bounded(self):
        return 1


class Node:
    def __init__(self):
        self.body = blob(0.2)
        self.ring = collections.deque([self])


def risky():
    payload = blob(0.05)
    raise ValueError(len(payload))


def fail():
    try:
        risky()
    except ValueError as error:
        ERRORS.append(error)


def counter():
    table = blob(6)
    return lambda: len(table)


def produce():
    chunk = blob(7)
    yield len(chunk)


def finish(argument):
    yield id(argument)


async def store():
    inbox = blob(8)
    await asyncio.Event().wait()
    return inbox


def work(ready):
    job = blob(9)
    ready.set()
    threading.Event().wait()
    return job


gc.collect()
gc.disable()
# These come first, and so would win if they counted.
WEAK = weakref.WeakValueDictionary()
EMPTIED = [None] * 8
DRAINED = collections.deque()
SESSIONS = {number: blob(0.1) for number in range(100)}
ERRORS = []
plain = Plain(3)
with_dict = Plain(11)
vars(with_dict)
slotted = Slotted(12)
WEAK[0] = plain
for container in EMPTIED, DRAINED:
    container.append(slotted)
    container.pop()
finished = finish(slotted)
list(finished)
for _ in range(100):
    Pricer().price()
    Pricer().bounded()
    fail()
    Node()
callback = counter()
producer = produce()
next(producer)
HISTORY = collections.deque(blob(0.013) for _ in range(1000))
RECENT = collections.OrderedDict((str(number), blob(0.14)) for number in range(100))
SEEN = {blob(0.15) + b"%d" % number for number in range(100)}
loops = [Slotted(0) for _ in range(50)]
for loop in loops:
    loop.body = loop
del loop, loops
CURRENT = contextvars.ContextVar("current")
log = logging.getLogger("keepers")
logging.getLogger("other").kept = blob(19)
first = [blob(16)]
contextvars.Context().run(lambda: (CURRENT.set(first), CURRENT.get()))
second = first
index = Plain(0)
index.by_number = [blob(1.8) for _ in range(10)]
index.by_name = {str(id(body)): body for body in index.by_number}
ready = threading.Event()
threading.Thread(target=work, args=[ready], daemon=True).start()
ready.wait()


async def main():
    task = asyncio.create_task(store())
    await asyncio.sleep(0)
    frame = blob(17)
    if sys.argv[1:]:
        os._exit(0)
    return task, len(frame)


asyncio.run(main())
