"""Keeps memory while it is imported."""

TABLE = bytes(140_000)
