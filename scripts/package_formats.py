"""Lays the same programs out as an archive, a wheel and a deb, for scripts/dist. Each format's own tool packs it.

One layout here gives all three the very same files, whereas maturin would run a build of its own, and both it and
cargo-deb would need their own lists of the manuals and notices that are made after the build.
"""
import gzip
import math
import subprocess
import textwrap
import time
from email.utils import formatdate
from pathlib import Path
from typing import NamedTuple

COMMANDS = ["emumassif", "emumassif-report"]
DEBIAN_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}
# A static program needs no C library, so one wheel serves both. The first tag is the second's name in pip before 20.3.
WHEEL_PLATFORMS = ["manylinux2014", "manylinux_2_17", "musllinux_1_1"]
SHORT_DESCRIPTION = "reproducible heap profiler for x86-64 Linux programs"
LONG_DESCRIPTION = """\
emumassif tells you what holds a program's memory: which line allocated it,
which variable keeps it, and which test made it grow. It runs the program on
an emulated CPU, so every run can give the same bytes. It takes the options
of Valgrind's Massif and writes the same file.
"""
DEBIAN_COPYRIGHT = """
Copyright {year} the authors of emumassif. {notices}.gz names the others.
The licences are in /usr/share/common-licenses/GPL-2 and
/usr/share/common-licenses/LGPL-2.1.
"""
# The x86-64 programs are also position-independent, so lintian takes them for libraries.
LINTIAN_TAGS_FOR_STATIC = {"x86_64": "shared-library-lacks-prerequisites", "aarch64": "statically-linked-binary"}
LINTIAN_OVERRIDES = """\
# The programs are static, so that one package serves every release.
emumassif: {tag} [usr/bin/emumassif*]
"""


class Release(NamedTuple):
    version: str
    summary: str
    licence: str
    packager: str
    time: int


class Contents(NamedTuple):
    machine: str
    programs: Path
    manuals: Path
    licence: Path
    source_offer: Path
    notices: Path
    system_sources: list[str]

    def legal_files(self) -> list[Path]:
        return [self.licence, self.source_offer, self.notices]


def write(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Compresses the data if the name ends in .gz."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
    path.chmod(mode)


def write_fields(path: Path, fields: list[tuple[str, object]], body: str = "") -> None:
    write(path, ("".join(f"{name}: {value}\n" for name, value in fields) + body).encode())


def copy_commands(contents: Contents, directory: Path) -> None:
    for command in COMMANDS:
        write(directory / command, (contents.programs / command).read_bytes(), 0o755)


def copy_legal_files(contents: Contents, directory: Path) -> None:
    for file in contents.legal_files():
        write(directory / file.name, file.read_bytes())


def copy_manuals(contents: Contents, share: Path, is_debian: bool = False) -> None:
    """Puts man pages and completions where man and the shells look for them."""
    zsh = "zsh/vendor-completions" if is_debian else "zsh/site-functions"
    for file in contents.manuals.iterdir():
        places = {
            ".1": f"man/man1/{file.name}.gz" if is_debian else f"man/man1/{file.name}",
            ".bash": f"bash-completion/completions/{file.stem}",
            ".fish": f"fish/vendor_completions.d/{file.name}",
            "": f"{zsh}/{file.name}",
        }
        write(share / places[file.suffix], file.read_bytes())


def write_tar(release: Release, directory: Path, out: Path) -> Path:
    archive = out / f"{directory.name}.tar.gz"
    subprocess.run(["tar", "--create", "--gzip", f"--file={archive}", "--sort=name", f"--mtime=@{release.time}",
                    "--owner=0", "--group=0", "--numeric-owner", f"--directory={directory.parent}", directory.name],
                   check=True)
    return archive


def write_archive(release: Release, contents: Contents, scratch: Path, out: Path) -> None:
    """Its name, and the commands' place in it, are the first that `cargo binstall` tries."""
    tree = scratch / f"emumassif-{contents.machine}-unknown-linux-gnu-v{release.version}"
    copy_commands(contents, tree)
    copy_manuals(contents, tree / "share")
    copy_legal_files(contents, tree)
    write_tar(release, tree, out)


def write_wheel(release: Release, contents: Contents, scratch: Path, out: Path, wheel_tool: Path) -> None:
    tree = scratch / f"wheel-{contents.machine}"
    data = tree / f"emumassif-{release.version}.data"
    about = tree / f"emumassif-{release.version}.dist-info"
    copy_commands(contents, data / "scripts")
    copy_manuals(contents, data / "data/share")
    copy_legal_files(contents, about / "licenses")
    write_fields(about / "METADATA", [
        ("Metadata-Version", "2.4"),
        ("Name", "emumassif"),
        ("Version", release.version),
        ("Summary", release.summary),
        ("License-Expression", release.licence),
        *(("License-File", file.name) for file in contents.legal_files()),
        ("Description-Content-Type", "text/plain"),
    ], f"\n{LONG_DESCRIPTION}")
    write_fields(about / "WHEEL", [
        ("Wheel-Version", "1.0"),
        ("Generator", "emumassif"),
        ("Root-Is-Purelib", "false"),
        *(("Tag", f"py3-none-{platform}_{contents.machine}") for platform in WHEEL_PLATFORMS),
    ])
    subprocess.run([wheel_tool, "pack", f"--dest-dir={out}", tree], check=True, stdout=subprocess.DEVNULL)


def write_debian_documents(release: Release, contents: Contents, directory: Path) -> None:
    copyright_notice = DEBIAN_COPYRIGHT.format(year=time.gmtime(release.time).tm_year, notices=contents.notices.name)
    write(directory / "copyright", contents.source_offer.read_bytes() + copyright_notice.encode())
    write(directory / f"{contents.notices.name}.gz", contents.notices.read_bytes())
    changes = (f"emumassif ({release.version}) unstable; urgency=medium\n\n  * Release {release.version}.\n\n"
               f" -- {release.packager}  {formatdate(release.time)}\n")
    write(directory / "changelog.gz", changes.encode())


def write_deb(release: Release, contents: Contents, scratch: Path, out: Path) -> None:
    tree = scratch / f"deb-{contents.machine}"
    copy_commands(contents, tree / "usr/bin")
    copy_manuals(contents, tree / "usr/share", is_debian=True)
    write_debian_documents(release, contents, tree / "usr/share/doc/emumassif")
    overrides = LINTIAN_OVERRIDES.format(tag=LINTIAN_TAGS_FOR_STATIC[contents.machine])
    write(tree / "usr/share/lintian/overrides/emumassif", overrides.encode())

    files = sorted(file for file in tree.rglob("*") if file.is_file())
    write(tree / "DEBIAN/md5sums",
          subprocess.check_output(["md5sum", *(file.relative_to(tree) for file in files)], cwd=tree))
    write_fields(tree / "DEBIAN/control", [
        ("Package", "emumassif"),
        ("Version", release.version),
        ("Architecture", DEBIAN_MACHINES[contents.machine]),
        ("Maintainer", release.packager),
        ("Installed-Size", sum(math.ceil(file.stat().st_size / 1024) for file in files)),
        ("Built-Using", ", ".join(contents.system_sources)),
        ("Section", "devel"),
        ("Priority", "optional"),
        ("Description", SHORT_DESCRIPTION),
    ], textwrap.indent(LONG_DESCRIPTION, " "))
    # Ubuntu's default is zstd, which Debian's dpkg reads only from release 12 on.
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zxz", "--build", tree, out], check=True,
                   stdout=subprocess.DEVNULL)
