"""What programs do beside plain collectives, on two ranks. Each case is a function."""

import sys
import time
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
from reporting import failure_of, report

dist.init_process_group("rankwise", timeout=timedelta(seconds=120))
HAS_COMPILER = "torch._dynamo" in sys.modules
me, world = dist.get_rank(), dist.group.WORLD
store = dist.distributed_c10d._get_default_store()
HAS_DISPATCHER = type(world) is dist.ProcessGroup
CASES = []
case = CASES.append


def own():
    return torch.tensor([10.0, 11.0]) + 10 * me


def blank(count=2):
    return [torch.zeros(2) for _ in range(count)]


def values(tensors):
    return [tensor.tolist() for tensor in tensors]


def sparse():
    return own().to_sparse()


@case
def joining_does_not_import_the_compiler():
    assert not HAS_COMPILER


@case
def a_list_of_tensors_is_reduced_into_one():
    both = [own(), 100 * own()]
    world.allreduce(both).wait()
    assert values(both) == [[3030, 3232]] * 2


@case
def bare_tensors_and_keywords():
    parts, x = blank(), own()
    world.allgather(parts, x).wait()
    assert values(parts) == [[10, 11], [20, 21]]
    parts = blank(2 * me)
    world.gather(parts, x, root=1).wait()
    assert values(parts) == [[10, 11], [20, 21]][: 2 * me]
    world.scatter(x, parts[::-1], root=1).wait()
    assert x.tolist() == [[20, 21], [10, 11]][me]
    world.reduce(x, root=0, op=dist.ReduceOp.MIN).wait()
    assert x.tolist() == [10, 11]
    world.allreduce(x := own(), op=dist.ReduceOp.MAX).wait()
    assert x.tolist() == [20, 21]
    world.broadcast(x := own(), root=1).wait()
    assert x.tolist() == [20, 21]


@case
def a_coalesced_call_with_a_sparse_tensor_is_refused():
    group = dist.new_group()
    call = lambda: dist.all_reduce_coalesced([sparse(), own()], group=group)
    assert failure_of(call)


@case
def premul_sum_scales_each_ranks_input_by_its_own_factor():
    op = dist._make_nccl_premul_sum(0.5 + me)
    dist.all_reduce(x := own(), op)
    assert x.tolist() == [35, 37]
    dist.reduce_scatter_tensor(part := torch.zeros(1), x := own(), op)
    assert part.tolist() == [[35], [37]][me] and x.equal(own())


@case
def an_async_call_returns_before_the_peer_has_entered():
    parts, dense, thin = blank(), own(), sparse()
    if me == 1:
        dist.recv(torch.zeros(1), 0)
    works = [
        dist.all_gather(parts, own(), async_op=True),
        dist.all_reduce(thin, async_op=True),
        dist.all_reduce(dense, async_op=True),
    ]
    works.append(works[-1].get_future().then(lambda _: None))
    works.append(dist.barrier(async_op=True))
    if me == 0:
        dist.send(torch.zeros(1), 1)
    for work in works:
        work.wait()
    assert values(parts) == [[10, 11], [20, 21]]
    assert values([dense, thin.to_dense()]) == [[30, 32]] * 2


@case
def ddp_goes_on_with_backward_while_buckets_are_in_flight():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(600, 600) for _ in range(4)))
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1)
    # The buckets are laid out anew after the first step.
    for _ in range(2):
        model(torch.ones(600)).sum().backward()
    if me == 0:
        layers[0].weight.register_hook(lambda _: store.set("at the first layer", "1"))
    else:
        layers[3].bias.register_hook(lambda _: store.wait(["at the first layer"]))
    model(torch.ones(600)).sum().backward()


@case
def a_barriers_own_timeout_counts_be_it_longer_or_shorter():
    brief, patient = dist.new_group(timeout=timedelta(seconds=1)), dist.new_group()
    options = dist.BarrierOptions()
    options.timeout = timedelta(seconds=120)
    time.sleep(2.5 * me)
    brief.barrier(options).wait()
    if me == 0:
        options.timeout = timedelta(seconds=0.1)
        failure = failure_of(lambda: patient.barrier(options).wait())
        assert "for 100ms" in failure[2], failure
    dist.barrier()


@case
def a_group_that_cannot_be_formed_prevents_no_other():
    brief = timedelta(seconds=0.2)
    if me == 0:
        form = partial(dist.new_group, [0, 1], brief, use_local_synchronization=True)
        assert failure_of(form)[:2] == ["TimeoutError", [1]]
    else:
        # PyTorch names groups by counting, so all ranks must try as many.
        dist.new_group([me], use_local_synchronization=True)
    alone = dist.new_group([me], use_local_synchronization=True)
    dist.barrier(alone)


@case
def a_callback_may_wait_for_the_future_of_a_later_call():
    if me == 1:
        dist.recv(torch.zeros(1), 0)
    first, second = (dist.all_reduce(own(), async_op=True) for _ in range(2))
    later = []
    future = first.get_future().then(lambda _: later[0].wait() if me == 0 else None)
    later.append(second.get_future())
    if me == 0:
        dist.send(torch.zeros(1), 1)
        assert values(future.wait()) == [[30, 32]]


@case
def a_group_is_split_or_that_is_refused():
    if HAS_DISPATCHER:
        part = world.split_group([me], group_name=f"alone {me}")
        part.allreduce([x := own()]).wait()
        assert part.size() == 1 and x.equal(own())
    else:
        assert "new_group" in failure_of(lambda: world.split_group([0, 1]))[2]


@case
def the_profiler_sees_calls():
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(own())
    shapes = {event.name: event.input_shapes for event in profile.events()}
    assert shapes["rankwise:all_reduce"] == [[2]]


@case
def what_goes_through_the_dispatcher():
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed.tensor.debug import CommDebugMode

    if not HAS_DISPATCHER:
        with FakeTensorMode():
            fake = torch.ones(2)
        group = dist.new_group()
        assert failure_of(lambda: dist.all_reduce(fake, group=group))
        return
    with CommDebugMode() as counter:
        dist.all_reduce(own())
    assert counter.get_comm_counts() == {torch.ops.c10d.allreduce_: 1}
    with FakeTensorMode():
        dist.all_reduce(fake := torch.ones(2))
    assert fake.shape == (2,)
    ops, whole = torch.ops._c10d_functional, torch.zeros(4)
    ops.all_gather_into_tensor_out(own(), 2, world.group_name, out=whole)
    assert ops.wait_tensor(whole).tolist() == [10, 11, 20, 21]


@case
def eight_bit_floats_are_reduced_in_float32_and_rounded_once():
    every = torch.arange(256, dtype=torch.uint8)
    for dtype in [torch.float8_e4m3fn, torch.float8_e5m2]:
        pairs = [every.repeat(256), every.repeat_interleave(256)]
        left, right = (bits.view(dtype).float() for bits in pairs)
        dist.all_reduce(mean := pairs[me].view(dtype), dist.ReduceOp.AVG)
        due = ((left + right) / 2).to(dtype).float()
        torch.testing.assert_close(mean.float(), due, rtol=0, atol=0, equal_nan=True)


@case
def a_backend_for_each_device():
    group = dist.new_group(backend="cpu:rankwise,cuda:gloo")
    dist.all_reduce(x := own(), group=group)
    assert x.tolist() == [30, 32]


for function in CASES:
    function()
    dist.barrier()
dist.destroy_process_group()
report(me, len(CASES))
