#!/usr/bin/env python3
"""Times every algorithm of five collectives in real jobs, and compares the default with the best.

The algorithms take turns within one job, several times over.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import median

from harness import build_rankwise, format_size, print_table, progress, run
from results import COLLECTIVES, SIZES, Job

TOLERATED_RATIO = 1.15
TIMED_SIZES = SIZES[:5]


def compare(program: Path, job: Job, names: list[str], turns: int) -> list[str]:
    progress(str(job))
    flags = f"{job.benchmark} -n {job.ranks} --transport {job.transport} --json"
    bench = [
        str(program),
        "bench",
        *flags.split(),
        "--bytes",
        ",".join(map(str, TIMED_SIZES)),
    ]
    records = run([*bench, "--algorithm", ",".join(names * turns)]).records()
    cells = []
    for default in run(bench).records():
        own = [record for record in records if record["bytes"] == default["bytes"]]
        times_us = {
            name: median(
                record["time_us"] for record in own if record["algorithm"] == name
            )
            for name in names
        }
        best = min(times_us, key=times_us.__getitem__)
        ratio = times_us[default["algorithm"]] / times_us[best]
        cells.append(f"{ratio:.2f}" + f" ({best})" * (ratio > TOLERATED_RATIO))
    return [str(job), *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--rankwise", type=Path, help="a binary, in place of a build")
    options = parser.parse_args()
    program = options.rankwise or build_rankwise()
    listed = run([program, "list", "--json"]).records()
    rows = []
    for transport, collective, ranks in product(
        ["shm", "tcp"], list(COLLECTIVES)[:5], [2, 4]
    ):
        names = [row["algorithm"] for row in listed if row["collective"] == collective]
        rows.append(
            compare(program, Job(transport, collective, ranks), names, options.turns)
        )
    print_table(["default over best", *map(format_size, TIMED_SIZES)], rows)


if __name__ == "__main__":
    main()
