# The checks copy this under several names, so that many modules allocate on one line.
table = bytearray(100_000 * len(__name__))
