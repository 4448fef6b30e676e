"""PyTorch's collectives, in terms of ours."""

from collections.abc import Iterator
from typing import Any, TypeVar

from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .. import _calls as calls
from .._calls import Call
from .._errors import InvalidArgumentError
from . import sparse
from .member import Member
from .overloads import OP, ROOT, TIMEOUT, Lists, Sizes, Tensors, overloaded
from .reductions import Reduction
from .tensors import Staging, lengths
from .untraced import untraced
from .work import Work

T = TypeVar("T")

IN_PLACE = {"tensors": Tensors}
SINGLES = {"output": Tensor, "input": Tensor}
COALESCED = {"outputs": Tensors, "inputs": Tensors}
GATHERING = {"output_tensors": Lists, "input_tensors": Tensors}
GATHERING_ONE = {"output_tensors": Tensors, "input_tensor": Tensor}
SCATTERING = {"output_tensors": Tensors, "input_tensors": Lists}
SPLITS = {**SINGLES, "output_split_sizes": Sizes, "input_split_sizes": Sizes}


@untraced
class Collectives:
    """The collectives of PyTorch's `Backend` and `ProcessGroup`."""

    _member: Member

    @overloaded(
        c10d.AllreduceOptions,
        IN_PLACE,
        {**IN_PLACE, **OP, **TIMEOUT},
        {"tensor": Tensor, **OP, **TIMEOUT},
    )
    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        """Reduces all tensors of all ranks into one, which each of them then holds."""
        if tensors and tensors[0].is_sparse:
            return sparse.allreduce(self._member, tensors, opts)
        if work := self._member.try_allreduce(tensors, opts):
            return work

        def describe(s: Staging) -> Iterator[Call]:
            reduction = Reduction(opts)
            data = s.in_place(_some(tensors), reduction)
            yield calls.allreduce(data, reduction.op)

        return self._member.call("all_reduce", opts, tensors, tensors, describe)

    allreduce_sparse = allreduce

    @overloaded(c10d.AllreduceCoalescedOptions, IN_PLACE)
    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        def describe(s: Staging) -> Iterator[Call]:
            reduction = Reduction(opts)
            for tensor in _some(tensors):
                yield calls.allreduce(s.in_place([tensor], reduction), reduction.op)

        return self._member.call("all_reduce", opts, tensors, tensors, describe)

    @overloaded(
        c10d.ReduceOptions, IN_PLACE, {"tensor": Tensor, **ROOT, **OP, **TIMEOUT}
    )
    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        def describe(s: Staging) -> Iterator[Call]:
            reduction, tensor = Reduction(opts), _only(tensors)
            if self._is_root(opts):
                data = s.in_place([tensor], reduction)
            else:
                data = s.input([tensor], reduction)
            yield calls.reduce(data, reduction.op, root=opts.rootRank)

        return self._member.call("reduce", opts, tensors, tensors, describe)

    @overloaded(c10d.BroadcastOptions, IN_PLACE, {"tensor": Tensor, **ROOT, **TIMEOUT})
    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        """Copies one tensor of the root into all tensors of all ranks."""

        def describe(s: Staging) -> Iterator[Call]:
            if not 0 <= opts.rootTensor < len(tensors):
                raise InvalidArgumentError(
                    f"there is no tensor {opts.rootTensor} among {len(tensors)}"
                )
            others = list(tensors)
            own = others.pop(opts.rootTensor)
            if self._is_root(opts) and not others:
                yield calls.broadcast(s.input([own]), opts.rootRank)
            else:
                yield calls.broadcast(s.in_place([own, *others]), opts.rootRank)

        return self._member.call("broadcast", opts, tensors, tensors, describe)

    @overloaded(c10d.AllgatherOptions, GATHERING, {**GATHERING_ONE, **TIMEOUT})
    def allgather(self, outputs: Lists, inputs: Tensors, opts: Any) -> Work:
        """Each of `outputs` gets all inputs of rank 0, then of rank 1, and so on."""

        def describe(s: Staging) -> Iterator[Call]:
            yield self._gather_lists(s, _some(inputs), _counted(outputs, len(inputs)))

        return self._member.call("all_gather", opts, inputs, _flat(outputs), describe)

    @overloaded(c10d.AllgatherOptions, {"output_lists": Lists, "input_list": Tensors})
    def allgather_coalesced(self, outputs: Lists, inputs: Tensors, opts: Any) -> Work:
        """`outputs[r]` gets the inputs of rank r."""

        def describe(s: Staging) -> Iterator[Call]:
            by_rank = [_counted(parts, len(inputs)) for parts in self._by_rank(outputs)]
            for at, input in enumerate(_some(inputs)):
                yield self._gather_lists(s, [input], [[parts[at] for parts in by_rank]])

        return self._member.call("all_gather", opts, inputs, _flat(outputs), describe)

    @overloaded(c10d.AllgatherOptions, COALESCED)
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Work:
        def describe(s: Staging) -> Iterator[Call]:
            for input, output in _pairs(inputs, outputs):
                yield calls.allgather(*s.both([input], [output]))

        return self._member.call("all_gather", opts, inputs, outputs, describe)

    @overloaded(c10d.AllgatherOptions, SINGLES)
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    @overloaded(c10d.GatherOptions, GATHERING, {**GATHERING_ONE, **ROOT, **TIMEOUT})
    def gather(self, outputs: Lists, inputs: Tensors, opts: Any) -> Work:
        def describe(s: Staging) -> Iterator[Call]:
            parts = self._parts_at_root(outputs, opts)
            yield calls.gather(*s.both([_only(inputs)], parts), opts.rootRank)

        return self._member.call("gather", opts, inputs, _flat(outputs), describe)

    @overloaded(c10d.GatherOptions, SINGLES)
    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        def describe(s: Staging) -> Iterator[Call]:
            whole = [output] if self._is_root(opts) else []
            yield calls.gather(*s.both([input], whole), opts.rootRank)

        return self._member.call("gather", opts, [input], [output], describe)

    @overloaded(
        c10d.ScatterOptions,
        SCATTERING,
        {"output_tensor": Tensor, "input_tensors": Tensors, **ROOT, **TIMEOUT},
    )
    def scatter(self, outputs: Tensors, inputs: Lists, opts: Any) -> Work:
        def describe(s: Staging) -> Iterator[Call]:
            parts = self._parts_at_root(inputs, opts)
            yield calls.scatter(*s.both(parts, [_only(outputs)]), opts.rootRank)

        return self._member.call("scatter", opts, _flat(inputs), outputs, describe)

    @overloaded(
        c10d.ReduceScatterOptions,
        SCATTERING,
        {"output": Tensor, "input": Tensors, **OP, **TIMEOUT},
    )
    def reduce_scatter(self, outputs: Tensors, inputs: Lists, opts: Any) -> Work:
        def describe(s: Staging) -> Iterator[Call]:
            reduction = Reduction(opts)
            for parts, output in _pairs(inputs, outputs):
                buffers = s.both(self._by_rank(parts), [output], reduction=reduction)
                yield calls.reduce_scatterv(*buffers, lengths(parts), reduction.op)

        title = "reduce_scatter"
        return self._member.call(title, opts, _flat(inputs), outputs, describe)

    @overloaded(c10d.ReduceScatterOptions, COALESCED)
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Work:
        def describe(s: Staging) -> Iterator[Call]:
            reduction = Reduction(opts)
            for input, output in _pairs(inputs, outputs):
                buffers = s.both([input], [output], reduction=reduction)
                yield calls.reduce_scatter(*buffers, reduction.op)

        return self._member.call("reduce_scatter", opts, inputs, outputs, describe)

    @overloaded(c10d.ReduceScatterOptions, SINGLES)
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    @overloaded(
        c10d.AllToAllOptions, {"output_tensors": Tensors, "input_tensors": Tensors}
    )
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        def describe(s: Staging) -> Iterator[Call]:
            input, output = s.both(self._by_rank(inputs), self._by_rank(outputs))
            yield calls.alltoallv(input, lengths(inputs), output, lengths(outputs))

        return self._member.call("all_to_all", opts, inputs, outputs, describe)

    @overloaded(c10d.AllToAllOptions, SPLITS, {**SPLITS, **TIMEOUT})
    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        opts: Any,
    ) -> Work:
        # Always the uneven form, since one rank may give splits where another does not.
        def describe(s: Staging) -> Iterator[Call]:
            sent = _counts(input, input_split_sizes, self._member.size)
            received = _counts(output, output_split_sizes, self._member.size)
            source, target = s.both([input], [output])
            yield calls.alltoallv(source, sent, target, received)

        return self._member.call("all_to_all", opts, [input], [output], describe)

    # Their names in other versions of PyTorch.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    @overloaded(c10d.BarrierOptions, {}, TIMEOUT)
    def barrier(self, opts: Any) -> Work:
        return self._member.call("barrier", opts, [], [], lambda _: [calls.barrier()])

    def monitored_barrier(
        self, timeout: Any = None, wait_all_ranks: bool = False
    ) -> None:
        """Every barrier of ours names all ranks that are absent."""
        self.barrier(timeout).wait()

    def _gather_lists(self, s: Staging, inputs: Tensors, outputs: Lists) -> Call:
        each, rank = len(inputs), self._member.rank
        sizes = lengths(_counted(outputs[0], each * self._member.size))
        if lengths(inputs) != sizes[each * rank :][:each]:
            raise InvalidArgumentError(
                f"inputs of {lengths(inputs)} elements do not fit this rank's place "
                f"among outputs of {sizes}"
            )
        counts = [sum(sizes[at : at + each]) for at in range(0, len(sizes), each)]
        return calls.allgatherv(*s.both(inputs, *outputs), counts)

    def _is_root(self, opts: Any) -> bool:
        return bool(opts.rootRank == self._member.rank)

    def _by_rank(self, parts: list[T]) -> list[T]:
        return _counted(parts, self._member.size)

    def _parts_at_root(self, lists: Lists, opts: Any) -> Tensors:
        if not self._is_root(opts):
            if _flat(lists):
                raise InvalidArgumentError("only the root may pass a list of tensors")
            return []
        parts = self._by_rank(_only(lists))
        if len(set(lengths(parts))) > 1:
            raise InvalidArgumentError(f"tensors of one size are due: {lengths(parts)}")
        return parts


def _counts(tensor: Tensor, splits: list[int], ranks: int) -> list[int]:
    rows = tensor.shape[0] if tensor.dim() else 1
    if not splits and rows % ranks:
        raise InvalidArgumentError(f"{rows} rows cannot be shared among {ranks} ranks")
    row = tensor.shape[1:].numel()
    return [row * count for count in splits or [rows // ranks] * ranks]


def _some(tensors: Tensors) -> Tensors:
    if not tensors:
        raise InvalidArgumentError("the list of tensors is empty")
    return tensors


def _counted(items: list[T], due: int) -> list[T]:
    if len(items) != due:
        raise InvalidArgumentError(f"a list of {due} is due, not one of {len(items)}")
    return items


def _only(items: list[T]) -> T:
    return _counted(items, 1)[0]


def _flat(lists: Lists) -> Tensors:
    return [tensor for tensors in lists for tensor in tensors]


def _pairs(inputs: list[T], outputs: Tensors) -> Iterator[tuple[T, Tensor]]:
    return zip(_counted(inputs, len(_some(outputs))), outputs, strict=True)
