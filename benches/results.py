"""The samples of a comparison with MPI, and the file that keeps them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from harness import fail

OURS = "rankwise"
BASELINE = "baseline"
TRANSPORTS = {"shm": "Shared memory", "tcp": "TCP", "ucx": "UCX over its TCP"}
# A ratio above this is a loss that noise does not explain.
TOLERATED_RATIO = 1.10

SIZES = [8, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20]
# Each benchmark with its usual sizes.
COLLECTIVES = {
    "allreduce": SIZES,
    "broadcast": SIZES,
    "allgather": SIZES,
    "reduce-scatter": SIZES,
    "alltoall": SIZES,
    "reduce": SIZES[:2],
    "gather": SIZES[:2],
    "barrier": SIZES[:1],
}
MESSAGES = {
    "pingpong": SIZES[:5],
    "bandwidth": SIZES[1:5],
    "message-rate": SIZES[:1],
    "halo": SIZES[:4],
    "column": SIZES[1:4],
}
BENCHMARKS = COLLECTIVES | MESSAGES


@dataclass(frozen=True)
class Job:
    """What one launch runs, at every size."""

    transport: str
    benchmark: str
    ranks: int

    def __str__(self) -> str:
        return f"{self.benchmark}, {self.ranks} ranks, {self.transport}"

    def makes_sense(self) -> bool:
        """Messages go between a pair, but for a halo's."""
        return self.ranks == 2 or self.benchmark in [*COLLECTIVES, "halo"]


@dataclass
class Cell:
    """One job at one size: each library's time in each launch."""

    times_us: dict[str, list[float]] = field(default_factory=dict)

    def median_us(self, name: str) -> float:
        return median(self.times_us[name])

    def faster_peer(self) -> str:
        return min(self.times_us.keys() - {OURS, BASELINE}, key=self.median_us)

    def ratio(self, name: str = OURS) -> float:
        return self.median_us(name) / self.median_us(self.faster_peer())


@dataclass
class Results:
    """Both maps also have the size in their keys."""

    cells: dict[tuple[Job, int], Cell] = field(default_factory=dict)
    floors: dict[tuple[str, int], list[float]] = field(default_factory=dict)

    def sizes(self) -> list[int]:
        return sorted({size for _, size in self.cells})

    def jobs(self, transport: str) -> list[Job]:
        jobs = {job for job, _ in self.cells if job.transport == transport}
        return sorted(jobs, key=lambda j: ([*BENCHMARKS].index(j.benchmark), j.ranks))

    def save(self, path: Path) -> None:
        cells = [
            {"job": asdict(job), "bytes": size, "cell": asdict(cell)}
            for (job, size), cell in self.cells.items()
        ]
        floors = [
            {"floor": name, "bytes": size, "times_us": times_us}
            for (name, size), times_us in self.floors.items()
        ]
        path.write_text(json.dumps({"cells": cells, "floors": floors}) + "\n")

    def load(self, path: Path) -> None:
        """Adds what the file holds, in place of any cells that are here already."""
        try:
            saved = json.loads(path.read_text())
            for row in saved["cells"]:
                self.cells[Job(**row["job"]), row["bytes"]] = Cell(**row["cell"])
            for row in saved["floors"]:
                self.floors[row["floor"], row["bytes"]] = row["times_us"]
        except OSError as error:
            fail(f"cannot read {path}: {error.strerror}")
        except (KeyError, TypeError, ValueError):
            fail(f"{path} was not written by --save")
