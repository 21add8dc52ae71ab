"""This test has the name of one in another file."""


def test_namesake() -> None:
    bytearray(200_000)
