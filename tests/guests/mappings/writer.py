"""Adds rows to a database that another writer uses too: `writer.py sqlite|lmdb NAME`, or `check` for the name.

Each transaction reads a counter and writes it back, so a lost commit or a broken lock shows in the totals. A writer
goes on until both have enough rows and have often followed one another.
"""

import sqlite3
import sys
import time

ROWS = 300
HANDOVERS = 50
NAMES = ["native", "profiled"]


class Sqlite:
    def __init__(self):
        self.connection = sqlite3.connect("rows.db", timeout=600, isolation_level=None)
        self.connection.execute("pragma synchronous=off")
        self.connection.execute("pragma mmap_size=100000000")
        self.connection.execute("pragma wal_autocheckpoint=50")

    def change(self, action):
        self.connection.execute("begin immediate")
        result = action(self.get, self.put)
        self.connection.execute("commit")
        return result

    def get(self, key):
        row = self.connection.execute("select value from rows where key = ?", (key,)).fetchone()
        return row[0] if row else 0

    def put(self, key, value):
        self.connection.execute("replace into rows values (?, ?)", (key, value))


class Lmdb:
    def __init__(self):
        import lmdb

        self.environment = lmdb.open("rows.lmdb", map_size=1 << 40, sync=False)

    def change(self, action):
        with self.environment.begin(write=True) as rows:
            return action(
                lambda key: int(rows.get(key.encode(), b"0")), lambda key, value: rows.put(key.encode(), b"%d" % value)
            )


def add_row(get, put):
    total = get("total") + 1
    put("total", total)
    put(f"row {total}", side)
    put(name, get(name) + 1)
    if get(f"row {total - 1}") != side:
        put("handovers", get("handovers") + 1)
    return get("handovers") >= HANDOVERS and all(get(writer) >= ROWS for writer in NAMES)


def count_rows(get, _):
    sides = [get(f"row {number + 1}") for number in range(get("total"))]
    return [sides.count(number + 1) for number in range(len(NAMES))]


database = {"sqlite": Sqlite, "lmdb": Lmdb}[sys.argv[1]]()
name = sys.argv[2]
if name == "check":
    for writer, count in zip(NAMES, database.change(count_rows)):
        print(writer, count)
else:
    side = NAMES.index(name) + 1
    committed = 1
    while not database.change(add_row):
        committed += 1
        # The native writer would otherwise hardly ever let go of the lock.
        time.sleep(0.001 if name == "native" else 0)
    print(name, committed)
