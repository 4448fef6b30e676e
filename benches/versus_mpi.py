#!/usr/bin/env python3
"""Times collectives and messages on this machine: rankwise, Open MPI 5 and MPICH 5.

Builds rankwise, installs the peers with micromamba if they are absent, and prints
Markdown tables of medians. Needs Linux, cargo and gcc.
"""

import argparse
import re
from collections.abc import Callable, Collection
from itertools import product
from pathlib import Path
from typing import Any

from contenders import Contender, floors, mpich, open_mpi, rankwise
from harness import (
    TARGET,
    UNITS,
    build_rankwise,
    fail,
    format_size,
    in_turn,
    progress,
    run,
)
from ratio_plot import plot
from report import report
from results import BASELINE, BENCHMARKS, SIZES, TRANSPORTS, Cell, Job, Results

RANKS = [2, 4]


def launch(contender: Contender, due_bytes: list[int]) -> list[dict[str, Any]]:
    """Returns a record for each size, having checked what was run and its result."""
    records = run(contender.command, contender.env).records()
    reported = [record["bytes"] for record in records]
    if reported != due_bytes:
        fail(f"{contender.name} reported sizes {reported}, not {due_bytes}")
    for record in records:
        if record["wrong"]:
            size = format_size(record["bytes"])
            fail(f"{contender.name} got {record['wrong']} elements wrong at {size}")
    return records


def measure(options: argparse.Namespace) -> Results:
    """Launches every contender for every job, round after round."""
    program = options.rankwise or build_rankwise()
    choices = product(
        options.transports or ["shm", "tcp"],
        options.benchmarks or BENCHMARKS,
        options.ranks or RANKS,
    )
    jobs = [job for choice in choices if (job := Job(*choice)).makes_sense()]
    results = Results()
    for turn in range(options.launches):
        for job in jobs:
            progress(f"launch {turn + 1} of {options.launches}: {job}")
            sizes = options.bytes or BENCHMARKS[job.benchmark]
            setup = (options.peers, job, sizes)
            contenders = [rankwise(program, *setup), open_mpi(*setup)]
            if job.transport != "ucx":
                contenders.append(mpich(*setup))
            if options.baseline:
                contenders.append(rankwise(options.baseline, *setup, BASELINE))
            for contender in in_turn(contenders, turn):
                for record in launch(contender, sizes):
                    cell = results.cells.setdefault((job, record["bytes"]), Cell())
                    times_us = cell.times_us.setdefault(contender.name, [])
                    times_us.append(record["time_us"])
        sizes = results.sizes()
        for floor in floors(sizes):
            for size, record in zip(sizes, launch(floor, sizes), strict=True):
                times_us = results.floors.setdefault((floor.name, size), [])
                times_us.append(record["time_us"])
        # After every round, so that a run that is cut short is not lost.
        if options.save:
            results.save(options.save)
    return results


def load(options: argparse.Namespace) -> Results:
    results = Results()
    for path in options.load:
        results.load(path)
    results.cells = {
        (job, size): cell
        for (job, size), cell in results.cells.items()
        if job.transport in (options.transports or [job.transport])
        and job.benchmark in (options.benchmarks or [job.benchmark])
        and job.ranks in (options.ranks or [job.ranks])
        and size in (options.bytes or [size])
    }
    if not results.cells:
        fail("the files hold none of the cells asked for")
    if options.save:
        results.save(options.save)
    return results


def parse_sizes(text: str) -> list[int]:
    scales = {"": 1} | UNITS | {unit[0]: scale for unit, scale in UNITS.items()}
    sizes = set()
    for word in text.split(","):
        match = re.fullmatch(r"(\d+)(\w*)", word)
        size = int(match[1]) * scales.get(match[2], 0) if match else 0
        if size == 0 or size % 4:
            raise argparse.ArgumentTypeError(
                f"{word!r} is not a positive multiple of 4 bytes, like 8, 64KiB or 16M"
            )
        sizes.add(size)
    return sorted(sizes)


def parse_ranks(text: str) -> list[int]:
    if not all(word.isdecimal() and int(word) >= 2 for word in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text!r} is not counts from 2 up, like 2,4")
    return sorted(set(map(int, text.split(","))))


def some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(names):
            message = f"{min(unknown)!r} is not one of {', '.join(names)}"
            raise argparse.ArgumentTypeError(message)
        return [name for name in names if name in text.split(",")]

    return parse


def parse_output(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a file in an existing folder"
        )
    return path


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    sizes = ",".join(map(format_size, SIZES)).replace(" ", "")
    add("--benchmarks", type=some_of(BENCHMARKS), help=", ".join(BENCHMARKS))
    add("--transports", type=some_of(TRANSPORTS), help="shm,tcp (the default), ucx")
    add("--ranks", type=parse_ranks, help="processes in a job (default: 2,4)")
    add(
        "--bytes",
        type=parse_sizes,
        help=f"a rank's largest buffer (default: up to {sizes})",
    )
    add("--launches", type=int, default=7, help="of each library (default: 7)")
    add("--peers", type=Path, default=TARGET / "peers", help="where the MPIs live")
    add("--rankwise", type=Path, metavar="PATH", help="a binary, in place of a build")
    add("--baseline", type=Path, metavar="PATH", help="an older binary, to time too")
    add("--save", type=parse_output, metavar="FILE.json", help="keep all samples")
    add(
        "--load",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE.json",
        help="report saved samples and run nothing; later files replace cells",
    )
    add("--plot", type=parse_output, metavar="FILE.svg", help="draw the ratios")
    options = parser.parse_args()
    if options.launches < 1:
        parser.error("--launches must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    results = load(options) if options.load else measure(options)
    report(results)
    if options.plot:
        options.plot.write_text(plot(results))


if __name__ == "__main__":
    main()
