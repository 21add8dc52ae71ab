"""Tests for pytest whose peaks are known to within their few small objects."""
import threading


def fill(count: int) -> bytearray:
    return bytearray(count)


def descend(depth: int) -> None:
    if depth:
        descend(depth - 1)
    else:
        fill(300_000)


def test_large() -> None:
    assert len(fill(5_000_000)) == 5_000_000


def test_deep() -> None:
    descend(400)


def test_starts_thread() -> None:
    thread = threading.Thread(target=fill, args=(700_000,))
    thread.start()
    thread.join()


def test_namesake() -> None:
    fill(100_000)


class TestCache:
    def test_fills(self) -> None:
        fill(2_000_000)
