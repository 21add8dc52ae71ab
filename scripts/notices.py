"""Finds out whose code is in the packaged programs, for scripts/dist and scripts/check-licences."""
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
LICENCE_FILE = re.compile(r"licen[cs]e|copying|copyright|unlicense|notice", re.IGNORECASE)
INTRODUCTION = "emumassif contains Rust's standard library, the GNU C Library, GCC's runtime\nand these crates:"
RULE = "=" * 79
STATIC_LIBRARIES = {"glibc": "libc.a", "gcc": "libsupc++.a"}
# These parts of QEMU have terms of their own, which only their source files give.
QEMU_PARTS = {
    "QEMU's SoftFloat": ["fpu/softfloat.c"],
    "QEMU's Tiny Code Generator": ["tcg/*.c", "tcg/i386/*", "tcg/aarch64/*"],
}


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


class Crate(NamedTuple):
    name: str
    version: str
    # This is the path or the address of a crate that is from no registry, and otherwise empty.
    source: str
    licence: str


def linked_crates() -> list[Crate]:
    """Returns each crate that is linked on either machine, ours too."""
    listing = output("cargo", "tree", f"--manifest-path={ROOT}/Cargo.toml", "--locked", "--edges=normal,no-proc-macro",
                     "--target=x86_64-unknown-linux-gnu", "--target=aarch64-unknown-linux-gnu",
                     "--no-dedupe", "--prefix=none", "--format={p}|{l}")
    crates = set()
    for line in filter(None, listing.splitlines()):
        package, licence = line.rsplit("|", 1)
        name, version, *source = package.split(" ", 2)
        crates.add(Crate(name, version.removeprefix("v"), "".join(source).strip("()"), licence))
    return sorted(crates)


def qemu_notices(qemu: Path, patterns: list[str]) -> list[str]:
    """Returns the comments on copyright and licences with which the files begin."""
    notices = []
    for pattern in patterns:
        heads = [file.read_text().partition("\n#")[0] for file in sorted(qemu.glob(pattern))]
        comments = [comment for head in heads for comment in re.findall(r"/\*.*?\*/", head, re.DOTALL)]
        found = [comment for comment in comments if re.search("copyright|licen[cs]e|as is", comment, re.IGNORECASE)]
        if not found:
            sys.exit(f"dist: {qemu / pattern} has no notice; teach scripts/notices.py where it is")
        notices += found
    return list(dict.fromkeys(notices))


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
    crates = {vendored / f"{crate.name}-{crate.version}": crate.licence
              for crate in linked_crates() if not Path(crate.source).is_relative_to(ROOT)}
    owners = defaultdict(list)
    for crate, licence in crates.items():
        for text in licence_texts(crate, licence, rust):
            owners[text].append(crate.name)
    [unicorn] = vendored.glob("unicorn-engine-sys-*")
    for part, patterns in QEMU_PARTS.items():
        owners["\n\n".join(qemu_notices(unicorn / "qemu", patterns))].append(f"{part}, in {unicorn.name}")
    owners[mit_licence("The Rust Project Developers", rust)].append("Rust's standard library")
    owners[Path("/usr/share/doc/libc6/copyright").read_text().strip()].append("The GNU C Library")
    # The C library's notice only points to this file, which a user's system may lack.
    lesser_gpl = Path("/usr/share/common-licenses/LGPL-2.1").read_text().strip()
    owners[lesser_gpl].append("The GNU C Library, and parts of QEMU")

    listed = "".join(f"  {crate.name}: {licence}\n" for crate, licence in crates.items())
    texts = "".join(f"\n{RULE}\n" + "\n".join(names) + f"\n{RULE}\n\n{text}\n" for text, names in owners.items())
    return f"{INTRODUCTION}\n\n{listed}{texts}"
