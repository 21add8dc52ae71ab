"""A worker fills one of two caches, which it has inherited or has made anew."""
import functools
import multiprocessing
import sys


@functools.cache
def full(number):
    return bytes(10_000)


@functools.cache
def empty(number):
    return number


def work():
    for number in range(1000):
        full(number)
    # The peak's moment may be taken a little later.
    for _ in range(100):
        sum(range(5000))


if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    worker.join()
