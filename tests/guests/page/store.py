# Imports many modules, and has the shape that the page's checks expect of each language.
# Its arguments are the sizes of the two lines of `fill`.
import json
import os
import sys

import disk
import net
import rows
import s

kept = []


def descend(depth):
    return descend(depth - 1) if depth else bytearray(3_000_000)


def fill(first, second):
    kept.append(bytearray(first))  # first
    kept.append(bytearray(second))  # second
    scratch = bytearray(4_000_000)  # scratch
    kept.append(descend(12))
    return json.dumps(len(scratch))


fill(int(sys.argv[1]), int(sys.argv[2]))
os._exit(0)
