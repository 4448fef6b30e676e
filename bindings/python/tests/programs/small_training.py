"""An ordinary script, which trains with DDP, and with FSDP2 if asked to."""

import sys

import torch
import torch.distributed as dist
from reporting import report
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 1))


def losses(model):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
    generator, found = torch.Generator().manual_seed(dist.get_rank()), []
    for _ in range(6):
        inputs = torch.randn(8, 16, generator=generator)
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        found.append(loss.item())
    return found


def sharded():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    # Its groups meet in PyTorch's store.
    model, mesh = network(), init_device_mesh("cpu", (2, 2), mesh_dim_names=("a", "b"))
    for part in [model[0], model]:
        fully_shard(part, mesh=mesh)
    return model


dist.init_process_group("rankwise")
results = [losses(DistributedDataParallel(network(), bucket_cap_mb=0.001))]
if "fsdp" in sys.argv:
    results.append(losses(sharded()))
report(dist.get_rank(), results)
dist.destroy_process_group()
