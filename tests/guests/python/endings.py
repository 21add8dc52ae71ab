"""Ends badly, in the way that its argument names."""
import _thread
import ctypes
import sys


def swell():
    return b"s" * 80_000_000


def crash():
    ctypes.string_at(8)


def jump():
    ctypes.CFUNCTYPE(None)(8)()


def hang():
    lock = _thread.allocate_lock()
    lock.acquire()
    _thread.start_new_thread(lambda: lock.acquire(), ())
    lock.acquire()


globals()[sys.argv[1]]()
