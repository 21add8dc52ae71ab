"""PLANT marks the places at which a test of the gate adds a byte."""
import asyncio
import functools
import os
import threading
import warnings

import pytest


@functools.cache
def load():
    import colorsys

    return colorsys, bytes(300_000)


# FIRST
def test_warms_the_cache():
    load()


# LAST


@pytest.fixture(scope="module")
def table():
    return bytes(40_000)  # PLANT


def test_fixture(table, tmp_path):
    (tmp_path / "table").write_bytes(table)


@pytest.mark.parametrize(
    "size",
    [
        1000,  # PLANT
        5_000_000,
    ],
    ids=["small", "large"],
)
def test_sizes(size):
    assert len(bytes(size * 20 if size < 10_000 else size)) >= size


def test_thread():
    thread = threading.Thread(target=bytes, args=[700_000])  # PLANT
    thread.start()
    thread.join()


def test_tasks():
    async def fetch():
        body = bytes(600_000)  # PLANT
        await asyncio.sleep(0)
        return len(body)

    async def both():
        return await asyncio.gather(fetch(), fetch())

    assert len(asyncio.run(both())) == 2


@pytest.mark.skip(reason="it is slow")
def test_skipped():
    pass


class TestCache:
    def test_uses_it(self):
        print(len(load()[1]))
        warnings.warn("old", DeprecationWarning, stacklevel=1)
        assert "FAIL" not in os.environ
