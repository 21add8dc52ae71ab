"""Finds out whose code is in the packaged programs, for scripts/dist."""
import re
import subprocess
import sys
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


def mit_licence(holders: str, rust: Path) -> str:
    """Fills in the blank form that comes with a Rust toolchain."""
    return (rust / "share/doc/rust/licenses/MIT.txt").read_text().strip().replace("<year> <copyright holders>", holders)


def licence_texts(crate: Path, licence: str, rust: Path) -> list[str]:
    files = [file for file in sorted(crate.iterdir()) if file.is_file() and LICENCE_FILE.match(file.name)]
    if files:
        return [file.read_text().strip() for file in files]
    # iced-x86 is published with no licence file, and names its holders in each source file.
    holders = re.search(r"Copyright \(C\) (.+)", (crate / "src/lib.rs").read_text())
    if licence != "MIT" or not holders:
        sys.exit(f"dist: {crate.name} has no licence file; teach scripts/notices.py where its notice is")
    return [mit_licence(holders[1], rust)]


def third_party_notices(vendored: Path, rust: Path) -> str:
    """Returns the list of linked crates, and then each licence text once, with the names of all that have it."""
    crates = linked_crates(vendored)
    owners = defaultdict(list)
    for crate, licence in crates.items():
        for text in licence_texts(crate, licence, rust):
            owners[text].append(crate.name)
    owners[mit_licence("The Rust Project Developers", rust)].append("Rust's standard library")
    owners[Path("/usr/share/doc/libc6/copyright").read_text().strip()].append("The GNU C Library")

    listed = "".join(f"  {crate.name}: {licence}\n" for crate, licence in crates.items())
    texts = "".join(f"\n{RULE}\n" + "\n".join(names) + f"\n{RULE}\n\n{text}\n" for text, names in owners.items())
    return f"{INTRODUCTION}\n\n{listed}{texts}"
