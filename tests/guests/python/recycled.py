"""Each of the lines that keep an object follows one that has just freed objects of every such kind."""
import gc
import os

COUNT = 20_000


def scratch(number):
    return len([number]) + len({"a": number}) + len((number, number)) + int(number * 1.5 * 2.0 + float(number) * 3.0)


kept = [[None] * COUNT for _ in range(5)]
tuples, lists, dicts, floats, integers = kept
for number in range(COUNT):
    scratch(number)
    tuples[number] = (None, kept)
    lists[number] = []
    dicts[number] = {}
    floats[number] = number / 3
    integers[number] = number + 100_000
    if number % 5000 == 0:
        gc.collect()
os._exit(0)
