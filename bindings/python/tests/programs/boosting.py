"""Trains on LightGBM's own network and on ours, and reports a digest of the trees."""

import hashlib
import os
import sys

import lightgbm
import numpy as np
import rankwise
import rankwise.lightgbm
from reporting import failure_of, report

VARIANTS = {
    "plain": {},
    "quantised": {"use_quantized_grad": True},
    "quantised regression": {"use_quantized_grad": True, "objective": "regression"},
    "voting": {"tree_learner": "voting", "top_k": 5},
}
PARAMS = {"objective": "binary", "tree_learner": "data", "verbose": -1, "seed": 1}
PARAMS |= {"num_threads": 1, "force_col_wise": True, "num_leaves": 15}

comm = rankwise.init()


def dataset():
    random = np.random.default_rng(comm.rank)
    rows = random.normal(size=(2000 + 300 * comm.rank, 201))
    signal = rows[:, 0] * rows[:, 200] + rows[:, 100] + random.normal(size=len(rows))
    return lightgbm.Dataset(rows, signal > 0.3)


def digest(booster):
    assert booster.num_trees() == 5
    trees = booster.model_to_string().partition("Tree=0")[2].partition("end of")[0]
    assert trees.count("num_leaves=15") == 5
    return hashlib.sha256(trees.encode()).hexdigest()[:12]


def compare(ports):
    found = {}
    for name, variant in VARIANTS.items():
        own, ports = ports[: comm.size], ports[comm.size :]
        machines = ",".join(f"127.0.0.1:{port}" for port in own)
        sockets = {"machines": machines, "local_listen_port": int(own[comm.rank])}
        comm.barrier()
        theirs = lightgbm.train(PARAMS | variant | sockets, dataset(), 5)
        theirs.free_network()
        ours = rankwise.lightgbm.train(comm, PARAMS | variant, dataset(), 5)
        found[name] = [digest(ours), digest(theirs)]
    return found


def lose_a_rank(_):
    def die(environment):
        if comm.rank == 1 and environment.iteration == 2:
            os._exit(9)

    train = rankwise.lightgbm.train
    failure = failure_of(lambda: train(comm, PARAMS, dataset(), 5, callbacks=[die]))
    return failure[:2], digest(train(comm.shrink(), PARAMS, dataset(), 5))


report(comm.rank, globals()[sys.argv[1]](sys.argv[2:]))
