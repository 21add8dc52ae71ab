"""Stacks that are easy to get wrong. Each keeps a `bytes` object of a size that nothing else has."""

import os
import sys
from collections.abc import Generator

import callback

kept: list[bytes] = []


def keep(size: int) -> None:
    kept.append(bytes(size))


def called_back() -> None:
    keep(100_000)


def größe_大() -> None:
    keep(110_000)


def descend(levels: int) -> None:
    if levels:
        descend(levels - 1)
    else:
        keep(120_000)


def catch() -> Generator[None, None, None]:
    try:
        yield
    except KeyError:
        keep(130_000)
        yield


def delegate() -> Generator[None, None, None]:
    yield from catch()


def throw() -> None:
    generator = delegate()
    next(generator)
    generator.throw(KeyError())


def reuse_code_objects() -> None:
    """One that has run leaves a hole between live neighbours, which a copy of the next must fill."""
    sources = ["\n" * number + f"keep({200_000 + 10_000 * number})" for number in range(6)]
    models = [compile(source, f"made{number}.py", "exec") for number, source in enumerate(sources)]
    rounds = [[None] * 1000 for _ in models]
    addresses = []
    for model, copies in zip(models, rounds):
        for index in range(1000):
            copies[index] = model.replace()
        chosen = next((index for index in range(1000) if id(copies[index]) in addresses), 900)
        exec(copies[chosen])
        addresses.append(id(copies[chosen]))
        copies[chosen] = None
    print("reused:", len(set(addresses)) < len(addresses))


callback.call(called_back)
größe_大()
descend(500)
callback.call(throw)
reuse_code_objects()
import imported  # noqa: E402, F401

print("variables:", [name for name in os.environ if name.startswith("PYTHON")])
sys.stdout.flush()
if os.fork() == 0:
    keep(160_000)
    os._exit(0)
os.wait()
os._exit(0)
