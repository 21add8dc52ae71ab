"""Holds instances of two classes until it ends."""


class Point:
    __slots__ = ("x", "y", "unset")

    def __init__(self, x):
        self.x = self.y = x


class Label:
    def __init__(self, text):
        self.text = text


points = [Point(index) for index in range(20000)]
labels = [Label(str(index)) for index in range(5000)]
# The peak comes after all of the above.
ballast = b"x" * 1_000_000
