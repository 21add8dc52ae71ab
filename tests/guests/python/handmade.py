"""Two namespaces that no import has made: one is garbage, and one has been leaked. The peak is at the end."""
import ctypes
import gc
import os
import sys


class Quitter:
    def __del__(self, leave=os._exit):
        leave(0)


def run_rule(size):
    namespace = {"__name__": "rule"}
    exec(f"DATA = bytes({size})\ndef apply(): pass", namespace)
    return namespace["apply"]


gc.disable()
run_rule(2_000_000)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(run_rule(3_000_000)))
KEPT = []
for _ in range(5000):
    KEPT.append(bytes(1000))
quitter = Quitter() if "quit" in sys.argv else None
