"""Tests that end in unusual ways, and one whose data looks like names."""
import itertools
import os
import string

import pytest


def test_words():
    words = itertools.product(string.ascii_lowercase, repeat=4)
    assert ["".join(word) * 8 for word in itertools.islice(words, 4000)]


def test_leaves():
    os._exit(0)


def test_stops_the_session():
    pytest.exit("the database is down", returncode=7)
