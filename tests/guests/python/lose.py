"""Loses a block, below the interpreter's evaluator."""
import ctypes

malloc = ctypes.CDLL(None).malloc
malloc.restype = None
malloc(7_000_000)
