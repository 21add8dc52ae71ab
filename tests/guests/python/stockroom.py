"""Variables that outlive their module at shutdown, since its functions and its variables hold each other."""
PAGES = []


class Shelf:
    boxes = []


def fill():
    for _ in range(40):
        PAGES.append(bytes(100_000))
    for _ in range(20):
        Shelf.boxes.append(bytes(100_000))
