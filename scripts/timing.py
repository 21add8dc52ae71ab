"""Times commands in turn, for the benchmark scripts."""
import resource
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "benches/workloads"
GUESTS = ROOT / "tests/guests"
RELEASE = ROOT / "target/release/emumassif"
MASSIF = "valgrind --tool=massif -q --massif-out-file=profile.%p"


class Cost(NamedTuple):
    seconds: float
    """User and system CPU time, with that of child processes."""
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB"


def seconds_in_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: str, directory: str) -> Cost | None:
    """Returns None if the run failed. GNU time stands between, or our own size would count as the child's."""
    before = seconds_in_children()
    status = subprocess.call(["time", "-f%M", "-ocost", *shlex.split(command)], cwd=directory,
                             stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if status:
        return None
    kibibytes = int(Path(directory, "cost").read_text())
    return Cost(seconds_in_children() - before, kibibytes / 1024)


def least(costs: list[Cost | None]) -> Cost | None:
    """Returns None if any run failed. Other work on a machine only ever adds time, so the least is the truest."""
    finished = [cost for cost in costs if cost]
    return min(finished) if len(finished) == len(costs) else None


def fastest(prepare: str, commands: list[str], runs: int) -> list[Cost | None]:
    """Runs the shell line `prepare` in a new directory, and there the commands in turn, `runs` times over."""
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(prepare, shell=True, check=True, cwd=directory)
        rounds = [[measure(command, directory) for command in commands] for _ in range(runs)]
    return [least(list(costs)) for costs in zip(*rounds, strict=True)]


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
