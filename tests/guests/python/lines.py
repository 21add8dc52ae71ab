"""Keeps memory in several ways, each on a line of its own. With an argument, prints what tracemalloc sees."""

import asyncio
import os
import sys
import threading
import tracemalloc
from collections.abc import Iterator

COUNT = 4000
kept: list[object] = []


class Point:
    def __init__(self, number: int) -> None:
        self.label = f"point number {number}"


def rows() -> None:
    kept.append([(number, str(number)) for number in range(1000, 1000 + COUNT)])


def points() -> None:
    for number in range(COUNT):
        kept.append(Point(number))


def produce() -> Iterator[bytes]:
    for _ in range(COUNT):
        yield bytes(100)


def in_thread() -> None:
    kept.append([{"key": number} for number in range(COUNT)])


async def fetch() -> None:
    await asyncio.sleep(0)
    kept.append(bytearray(700_000))


async def serve() -> None:
    await fetch()


def main() -> None:
    rows()
    points()
    kept.extend(produce())
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    asyncio.run(serve())


if len(sys.argv) > 1:
    tracemalloc.start()
main()
if len(sys.argv) > 1:
    for statistic in tracemalloc.take_snapshot().statistics("lineno")[:7]:
        print(statistic.traceback[0], statistic.size)
sys.stdout.flush()
# This frees nothing, so the profile's end is what tracemalloc saw.
os._exit(0)
