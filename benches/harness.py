"""What the comparisons share: building, running and measuring programs, and tables."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

BENCHES = Path(__file__).resolve().parent
ROOT = BENCHES.parent
TARGET = ROOT / "target"
UNITS = {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "B": 1}

Command = Sequence[str | Path]
T = TypeVar("T")


@dataclass(frozen=True)
class Finished:
    """A program that succeeded. Peak memory is that of its largest process.

    Linux counts what a child held before `exec`, so the peak is never below this
    interpreter's own size, about 15 MiB.
    """

    stdout: str
    wall_s: float
    peak_mib: float

    def records(self) -> list[dict[str, Any]]:
        """The JSON lines, without whatever a launcher printed around them."""
        lines = self.stdout.splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]


def fail(message: str) -> NoReturn:
    sys.exit(f"error: {message}")


def progress(message: str) -> None:
    """Reports on stderr, so that stdout is only the Markdown."""
    print(message, file=sys.stderr)


def run(command: Command, env: Mapping[str, str] | None = None) -> Finished:
    """Runs `command` with `env` added, and exits with its output if it fails."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        try:
            child = subprocess.Popen(
                command,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        except OSError as error:
            fail(f"cannot run {command[0]}: {error.strerror}")
        _, status, usage = os.wait4(child.pid, 0)
        wall_s = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if child.returncode != 0:
            fail(
                f"`{shlex.join(map(str, command))}` ended with status "
                f"{child.returncode}\n{out.read()}{err.read()}"
            )
        return Finished(out.read(), wall_s, usage.ru_maxrss / 1024)


def in_turn(contenders: list[T], turn: int) -> list[T]:
    """Rotates them, so that a noisy spell hits everyone alike."""
    first = turn % len(contenders)
    return contenders[first:] + contenders[:first]


def build_rankwise() -> Path:
    progress("building rankwise")
    where: Command = ["--manifest-path", ROOT / "Cargo.toml", "--target-dir", TARGET]
    run(["cargo", "build", "--release", "-p", "rankwise", "-p", "rankwise-mpi", *where])
    return TARGET / "release" / "rankwise"


def build_c(
    compiler: Command, source: str, name: str, env: Mapping[str, str] | None = None
) -> Path:
    """Compiles `benches/source` to `target/benches/name`."""
    program = TARGET / "benches" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    run([*compiler, "-O2", BENCHES / source, "-o", program], env)
    return program


def format_size(size: int) -> str:
    unit = next(unit for unit, scale in UNITS.items() if size % scale == 0)
    return f"{size // UNITS[unit]} {unit}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints Markdown whose columns also line up in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + ":" for width in widths]
    for row in [header, rule, *rows]:
        print("|", " | ".join(map(str.rjust, row, widths)), "|")
