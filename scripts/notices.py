"""Finds out whose code is in the packaged programs, for scripts/dist."""
import re
import subprocess
from collections import defaultdict
from pathlib import Path

LICENCE_FILE = re.compile(r"licen[cs]e|copying|copyright|unlicense|notice", re.IGNORECASE)
INTRODUCTION = "emumassif contains Rust's standard library, the GNU C Library, GCC's runtime\nand these crates:"
RULE = "=" * 79
STATIC_LIBRARIES = {"glibc": "libc.a", "gcc": "libsupc++.a"}


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def system_package(machine: str, library: str) -> str:
    """Returns the Debian package from which the linker takes a library."""
    path = Path(output(f"{machine}-linux-gnu-gcc", f"-print-file-name={library}")).resolve()
    return output("dpkg-query", "--search", path).partition(": ")[0]


def system_sources(machine: str) -> list[str]:
    """Returns the source packages of the static libraries, each like `glibc (= 2.36-8)`."""
    # A cross-compiler's package is built from another source, which its Built-Using field names.
    fields = "${Built-Using}, ${source:Package} (= ${source:Version})"
    sources = []
    for project, library in STATIC_LIBRARIES.items():
        candidates = output("dpkg-query", "--show", f"--showformat={fields}", system_package(machine, library))
        sources.append(next(source for source in candidates.split(", ") if source.startswith(project)))
    return sources


def linked_crates(vendored: Path) -> dict[Path, str]:
    """Returns the directory and the licence of each crate that is linked and is not ours."""
    listing = output("cargo", "tree", "--locked", "--edges=normal,no-proc-macro", "--no-dedupe", "--prefix=none",
                     "--target=x86_64-unknown-linux-gnu", "--target=aarch64-unknown-linux-gnu", "--format={p}|{l}")
    # Our own crates do not match, since a path follows their version.
    crates = re.findall(r"^(\S+) v(\S+)\|(.*)$", listing, re.MULTILINE)
    return {vendored / f"{name}-{version}": licence for name, version, licence in sorted(crates)}


def third_party_notices(vendored: Path, rust: Path) -> str:
    """Returns the list of linked crates, and then each licence text once, with the names of all that have it."""
    crates = linked_crates(vendored)
    owners = defaultdict(list)
    for crate in crates:
        for file in sorted(crate.iterdir()):
            if file.is_file() and LICENCE_FILE.match(file.name):
                owners[file.read_text().strip()].append(crate.name)
    blank_mit = (rust / "share/doc/rust/licenses/MIT.txt").read_text().strip()
    rusts_mit = blank_mit.replace("<year> <copyright holders>", "The Rust Project Developers")
    owners[rusts_mit].append("Rust's standard library")
    owners[Path("/usr/share/doc/libc6/copyright").read_text().strip()].append("The GNU C Library")

    listed = "".join(f"  {crate.name}: {licence}\n" for crate, licence in crates.items())
    texts = "".join(f"\n{RULE}\n" + "\n".join(names) + f"\n{RULE}\n\n{text}\n" for text, names in owners.items())
    return f"{INTRODUCTION}\n\n{listed}{texts}"
