"""Tests whose memory is held by the tasks that they start, or far down the stack."""

import asyncio
import sys


async def hold(size):
    await asyncio.sleep(0)
    data = bytearray(size)
    for _ in range(5):
        await asyncio.sleep(0)
    return len(data)


async def delegate(size):
    await asyncio.create_task(hold(size))


async def test_gather():
    await asyncio.gather(delegate(5_000_000), delegate(5_000_000))


async def test_beside():
    await asyncio.create_task(hold(1_000_000))


async def main():
    await asyncio.gather(test_gather(), test_beside(), hold(7_000_000))


def down(levels):
    return down(levels - 1) if levels else bytearray(3_000_000)


def test_deep():
    down(4200)


sys.setrecursionlimit(10_000)
asyncio.run(main())
test_deep()
