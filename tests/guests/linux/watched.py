"""Watches a child with psutil, and prints only what is the same on any Linux machine."""
import mmap
import os
import time

import psutil

MIB = 1 << 20
own = psutil.Process()


def gains(action):
    before = own.memory_full_info()
    kept = action()
    after = own.memory_full_info()
    names = ("rss", "vms", "shared", "data", "uss", "pss", "swap")
    print({name: round((getattr(after, name) - getattr(before, name)) / (8 * MIB)) * 8 for name in names})
    return kept


def populated(flags):
    return mmap.mmap(-1, 32 * MIB, flags=flags | mmap.MAP_POPULATE)


private = gains(lambda: populated(mmap.MAP_PRIVATE))
shared = gains(lambda: populated(mmap.MAP_SHARED))
print([entry.rss // MIB for entry in own.memory_maps() if entry.path.startswith("/dev/zero")])

before = own.num_ctx_switches().voluntary
for _ in range(3):
    time.sleep(0.001)
print(own.num_ctx_switches().voluntary - before >= 3)

with open("watched.py", "rb", buffering=0) as source:
    source.read(10)
    print([(os.path.basename(file.path), file.position, file.mode) for file in own.open_files() if file.path.endswith(".py")])
print(psutil.virtual_memory().total > 0, psutil.swap_memory().sin >= 0, psutil.cpu_stats().ctx_switches >= 0)
print(1 <= psutil.cpu_count(logical=False) <= psutil.cpu_count())
