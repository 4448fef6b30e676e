"""Rank 1 is killed in the middle of training."""

import os
import signal

import torch
import torch.distributed as dist
from reporting import failure_of, report

dist.init_process_group("rankwise")
# torchrun stops the others as soon as it notices, which would be a race.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
me, pair = dist.get_rank(), dist.new_group([1, 2])
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(100, 100))
for _ in range(3):
    model(torch.ones(100)).sum().backward()
dist.barrier()
if me == 1:
    dist.recv(torch.ones(1), 0)
    dist.recv(torch.ones(1), 2)
    os.kill(os.getpid(), signal.SIGKILL)
dist.send(torch.ones(1), 1)
in_backward = failure_of(lambda: model(torch.ones(100)).sum().backward())
group = pair if me == 2 else None
report(
    me, [in_backward, failure_of(lambda: dist.all_reduce(torch.ones(1), group=group))]
)
