"""Writes the layers of a small image, with every kind of entry, and some that aim outside it."""
import io
import os
import tarfile


def write(name, entries):
    with tarfile.open(name, "w") as layer:
        for path, kind, value, *rest in entries:
            entry = tarfile.TarInfo(path)
            entry.type = kind
            entry.mtime = 1_000_000_000
            entry.mode, entry.uid = rest or (0o755, 0)
            entry.gid = entry.uid
            if kind == tarfile.REGTYPE:
                entry.size = len(value)
                layer.addfile(entry, io.BytesIO(value))
            else:
                entry.linkname = value
                layer.addfile(entry)


FILE, DIRECTORY, LINK, HARD = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE
with open("/bin/busybox", "rb") as busybox:
    programs = [("bin/busybox", FILE, busybox.read()), ("bin/sh", LINK, "/bin/busybox")]
write("lower.tar", [
    *programs,
    ("etc/passwd", FILE, b"root:x:0:0::/root:/bin/sh\r\n\napp:x:1234:1234::/home/app:/bin/sh\n", 0o644, 0),
    ("etc/group", FILE, b"app:x:1234:\nstaff:x:50:other,app\n", 0o644, 0),
    ("tmp", DIRECTORY, "", 0o1777, 0),
    ("app", DIRECTORY, "", 0o750, 1234),
    ("app/secret", FILE, b"secret\n", 0o400, 1234),
    ("app/first", FILE, b"linked\n"),
    ("app/deep/second", HARD, "app/first"),
    ("app/gone/file", FILE, b"gone\n"),
    ("app/opaque/old", FILE, b"old\n"),
    ("app/kept/file", FILE, b"kept\n"),
    ("app/was-link", LINK, "kept"),
    ("app/was-directory/file", FILE, b"hidden\n"),
    *[(f"many/{number}", FILE, b"the image's\n") for number in range(100)],
    ("app/root", LINK, "/"),
    ("app/" + "long" * 40, FILE, b"long\n"),
])
write("upper.tar", [
    ("app/.wh.gone", FILE, b""),
    ("app/opaque/new", FILE, b"new\n"),
    ("app/opaque/.wh..wh..opq", FILE, b""),
    ("app/was-link", DIRECTORY, ""),
    ("app/was-link/.wh..wh..opq", FILE, b""),
    ("app/was-directory", FILE, b"now a file\n"),
])
write("hostile.tar", [
    ("../../../../escaped", FILE, b"dots\n"),
    (os.getcwd() + "/absolute", FILE, b"absolute\n"),
    ("out", LINK, os.getcwd()),
    ("out/through-link", FILE, b"link\n"),
])
write("deep.tar", [("a/" * 100_000 + "file", FILE, b"")])
with open("huge.tar", "wb") as huge:
    entry = tarfile.TarInfo("huge")
    entry.size = 1 << 40
    huge.write(entry.tobuf(tarfile.GNU_FORMAT))
