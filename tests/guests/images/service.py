import getpass
import os

KEPT = bytes(3_000_000)
print(getpass.getuser(), os.getcwd(), os.environ["READY"])
