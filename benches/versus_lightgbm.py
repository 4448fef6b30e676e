#!/usr/bin/env python3
"""Times data-parallel LightGBM on rankwise and on its own socket network.

Run it with a Python that has lightgbm and the rankwise wheel. The two take turns in the
same processes, on generated rows. It fails unless they grow the same trees.
"""

import argparse
import os
import socket
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import rankwise
import rankwise.lightgbm
from harness import fail, print_table, run

ROWS, FEATURES, ROUNDS, TURNS = 40_000, 200, 30, 3
PARAMS = {
    "objective": "regression",
    "tree_learner": "data",
    "num_leaves": 63,
    "num_threads": 1,
    "force_col_wise": True,
    "verbose": -1,
    "seed": 1,
}

Trainer = Callable[..., lightgbm.Booster]


def on_sockets(comm: rankwise.Communicator) -> Trainer:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port, ports = server.getsockname()[1], np.empty(comm.size, int)
        comm.allgather(np.array(port), ports)
    machines = ",".join(f"127.0.0.1:{port}" for port in ports)
    network = {"machines": machines, "local_listen_port": port}

    def train(params: dict[str, Any], *args: Any, **kwargs: Any) -> lightgbm.Booster:
        return lightgbm.train(params | network, *args, **kwargs).free_network()

    return train


def measure(
    comm: rankwise.Communicator, train: Trainer, params: dict[str, Any]
) -> tuple[float, str]:
    """The seconds from the first tree to the last, so without connecting."""
    random = np.random.default_rng(comm.rank)
    rows = random.normal(size=(ROWS // comm.size, FEATURES))
    signal = rows[:, 0] * rows[:, -1] + rows[:, 1] + random.normal(size=len(rows))
    times: list[float] = []
    comm.barrier()
    data = lightgbm.Dataset(rows, signal)
    clock = [lambda _: times.append(time.perf_counter())]
    booster = train(params, data, ROUNDS + 1, callbacks=clock)
    seconds = np.array(times[-1] - times[0])
    comm.allreduce(seconds, "max")
    trees = booster.model_to_string().partition("Tree=0")[2].partition("end of")[0]
    return float(seconds), trees


def be_a_rank() -> None:
    comm = rankwise.init()
    for is_quantised in [False, True]:
        params = PARAMS | {"use_quantized_grad": is_quantised}
        turns = []
        for _ in range(TURNS):
            ours, trees = measure(comm, partial(rankwise.lightgbm.train, comm), params)
            theirs, their_trees = measure(comm, on_sockets(comm), params)
            if trees != their_trees:
                fail(f"the trees differ at {comm.size} ranks, with {params}")
            turns.append((ours, theirs))
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        if comm.rank == 0:
            kind = "quantised" if is_quantised else "plain"
            print(comm.size, kind, f"{ours:.2f} {theirs:.2f} {theirs / ours:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", nargs="+", default=["2", "3", "4"])
    rows: list[list[str]] = []
    for ranks in parser.parse_args().ranks:
        launcher = [sys.executable, "-m", "rankwise", "run", "-n", ranks]
        lines = run([*launcher, sys.executable, __file__]).stdout.splitlines()
        rows += [line.split() for line in lines if line[:1].isdigit()]
    header = ["ranks", "training", "rankwise (s)", "sockets (s)", "sockets / ours"]
    print_table(header, rows)


if __name__ == "__main__":
    be_a_rank() if "RANK" in os.environ else main()
