"""Rank 0 dies, and a newcomer takes its place."""

import json
import os

import numpy as np
import rankwise

comm = rankwise.init()
if not comm.is_newcomer():
    if comm.rank == 0:
        os._exit(1)
    comm = comm.grow(1)
ones = np.ones(3)
comm.allreduce(ones)
print(json.dumps([comm.rank, [comm.is_newcomer(), ones[0]]]))
