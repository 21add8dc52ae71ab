"""Types at an interactive bash through a pseudoterminal, and prints what it shows between prompts."""
import os
import pty
import re
import signal

for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
pid, master = pty.fork()
if pid == 0:
    os.execve("/bin/bash", ["bash", "--norc", "--noediting", "-i"], {"PS1": "ready> ", "PATH": "/usr/bin:/bin", "HISTFILE": ""})


def converse(keys, until=b"ready> "):
    os.write(master, keys)
    screen = b""
    while not screen.endswith(until):
        screen += os.read(master, 1)
    return screen


converse(b"")
converse(b"stty -echo\n")
converse(b"cat\nfirst\n", until=b"first\r\n")
print(re.search(rb"Stopped +cat", converse(b"\x1a")) is not None)
print(converse(b"fg\nsecond\n", until=b"second\r\n"))
converse(b"\x03")
print(converse(b"echo $? > /dev/tty\n"))
os.close(master)
print(os.waitpid(pid, 0)[1])
