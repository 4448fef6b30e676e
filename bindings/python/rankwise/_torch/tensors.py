"""Shows tensors to the native module, through a copy where it needs one."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from .._native import Address
from .reductions import Reduction

# NumPy's letters, and ours for the floats that it lacks.
# Other types can be moved, but not reduced.
KINDS = {
    torch.bool: "b",
    torch.bfloat16: "B",
    torch.float8_e4m3fn: "4",
    torch.float8_e5m2: "5",
    **dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], "i"),
    **dict.fromkeys([torch.uint8, torch.uint16, torch.uint32, torch.uint64], "u"),
    **dict.fromkeys([torch.float16, torch.float32, torch.float64], "f"),
    **dict.fromkeys([torch.complex64, torch.complex128], "c"),
}


class Staging:
    """The buffers of one call, and the copies that are due when it starts and ends.

    A list of tensors becomes one buffer that holds them one after another.
    """

    __slots__ = ("_copies_in", "copies_out", "is_on_gpu")

    def __init__(self) -> None:
        self._copies_in: list[Callable[[], object]] = []
        self.copies_out: list[tuple[Tensor, Tensor]] = []
        self.is_on_gpu = False

    def input(
        self, parts: Sequence[Tensor], reduction: Reduction | None = None
    ) -> Address:
        return self._address(self._read(_alike(parts), reduction))

    def both(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        *more_outputs: Sequence[Tensor],
        reduction: Reduction | None = None,
    ) -> tuple[Address | None, Address | None]:
        """An empty list is no buffer. Each of `more_outputs` gets what `outputs` does."""
        everything = _alike([*inputs, *outputs])
        inputs, outputs = everything[: len(inputs)], everything[len(inputs) :]
        source = self._read(inputs, reduction) if inputs else None
        target = self._buffer(outputs) if outputs else None
        if target is None:
            return self._address(source), None
        for parts in [outputs, *more_outputs]:
            if lengths(parts) != lengths(outputs):
                raise InvalidArgumentError("the lists of outputs differ in their sizes")
            self._write(_alike([target, *parts])[1:], target)
        if source is None:
            return None, self._address(target)
        # FSDP gathers into the tensor that its input is part of.
        if source.is_cuda and _share_storage(source, target):
            source = self._copy_of([source])
        return self._address(source), self._address(target)

    def in_place(
        self, tensors: Sequence[Tensor], reduction: Reduction | None = None
    ) -> Address:
        """Starts as the reduction of `tensors`, or else as the first. All get the result."""
        first, *others = tensors = _alike(tensors)
        data = self._read([first], None)
        for other in others:
            if other.shape != first.shape:
                raise InvalidArgumentError("the tensors of the list differ in shape")
            if reduction:
                own = data.view(first.shape)
                self._copies_in.append(partial(reduction.combine, own, other, out=own))
        if reduction and reduction.factor is not None:
            self._copies_in.append(partial(reduction.scale, data))
        for tensor in tensors:
            self._write([tensor], data)
        return self._address(data)

    def message(self, tensors: Sequence[Tensor], *, is_received: bool) -> Address:
        """A short message leaves the rest of its tensor as it was."""
        if len(tensors) != 1:
            raise InvalidArgumentError(f"a message is one tensor, not {len(tensors)}")
        tensors = _alike(tensors)
        data = self._read(tensors, None)
        if is_received:
            self._write(tensors, data)
        return self._address(data)

    def copy_in(self) -> None:
        if self._copies_in:
            copies, self._copies_in = self._copies_in, []
            with torch.inference_mode():
                for copy in copies:
                    copy()

    def copy_out(self) -> None:
        copies = self.copies_out
        # Like any other output, these are written behind autograd's back.
        with torch.inference_mode():
            for target, source in copies:
                target.data.copy_(source)
        for device in {target.device for target, _ in copies}:
            settle(device)
        # Only now, as another thread takes an empty list to mean that all is written.
        self.copies_out = []

    def _read(self, parts: Sequence[Tensor], reduction: Reduction | None) -> Tensor:
        if reduction is None or reduction.factor is None:
            return parts[0] if _is_plain(parts) else self._copy_of(parts)
        whole = self._copy_of(parts)
        self._copies_in.append(partial(reduction.scale, whole))
        return whole

    def _copy_of(self, parts: Sequence[Tensor]) -> Tensor:
        whole = parts[0].new_empty(sum(lengths(parts)))
        for part, place in _places(parts, whole):
            self._copies_in.append(partial(place.copy_, part))
        return whole

    def _buffer(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if _is_plain(parts) else parts[0].new_empty(sum(lengths(parts)))

    def _write(self, parts: Sequence[Tensor], whole: Tensor) -> None:
        if parts[0] is whole:
            return
        for part, place in _places(parts, whole):
            steps = zip(part.shape, part.stride(), strict=True)
            if part.numel() and any(size > 1 and not stride for size, stride in steps):
                raise InvalidArgumentError(
                    "an expanded tensor cannot be an output: its elements share memory"
                )
            self.copies_out.append((part, place))

    def _address(self, tensor: Tensor) -> Address:
        gpu = None
        if not tensor.is_cpu:
            self.is_on_gpu = True
            stream = torch.cuda.current_stream(tensor.device).cuda_stream
            gpu = stream, tensor.device.index
        dtype = tensor.dtype
        start, kind = tensor.data_ptr(), KINDS.get(dtype, "V")
        return Address(tensor, start, tensor.numel(), kind, dtype.itemsize, gpu)


def plain_address(tensor: Tensor) -> Address | None:
    """That of an ordinary CPU tensor of real numbers, whose memory holds them in order."""
    dtype = tensor.dtype
    kind = KINDS.get(dtype, "c")
    is_ordinary = (
        type(tensor) is Tensor and tensor.is_cpu and tensor.layout is torch.strided
    )
    if (
        not is_ordinary
        or kind == "c"
        or tensor.is_nested
        or tensor.is_neg()
        or not tensor.is_contiguous()
    ):
        return None
    start, count = tensor.data_ptr(), tensor.numel()
    if not _has_memory(tensor, start, count, dtype.itemsize):
        return None
    return Address(tensor, start, count, kind, dtype.itemsize, None)


def _has_memory(tensor: Tensor, start: int, count: int, width: int) -> bool:
    """Whether its storage holds at least `count` elements from `start`, its first, on."""
    offset = tensor.storage_offset() * width
    size: int = tensor.untyped_storage().nbytes()
    return start != offset and size >= int(offset) + count * width


def settle(device: torch.device) -> None:
    """Waits for copies there, since whoever waits for a call may use any stream."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def lengths(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _places(parts: Sequence[Tensor], whole: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each part, with its place in `whole`."""
    places = whole.detach().view(-1).split_with_sizes(lengths(parts))
    return [(p, place.view(p.shape)) for p, place in zip(parts, places, strict=True)]


def _alike(tensors: Sequence[Tensor]) -> list[Tensor]:
    first = tensors[0]
    for other in tensors[1:]:
        if other.dtype != first.dtype or other.device != first.device:
            raise InvalidArgumentError(
                f"tensors of one type and device are due, not {first.dtype} on "
                f"{first.device} and {other.dtype} on {other.device}"
            )
    return [_unwrapped(tensor) for tensor in tensors]


def _unwrapped(tensor: Tensor) -> Tensor:
    """The tensor that has the elements. Another's address would be a wild pointer."""
    if hasattr(tensor, "trigger_wait"):
        tensor = tensor.trigger_wait()
    if tensor.layout is not torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        raise InvalidArgumentError(
            f"this call takes dense CPU or CUDA tensors, not {tensor.layout} "
            f"on {tensor.device}"
        )
    if tensor.is_quantized or tensor.is_nested:
        raise InvalidArgumentError("this call takes no quantized or nested tensors")
    if count := tensor.numel():
        least = count if tensor.is_contiguous() else 1
        if not _has_memory(tensor, tensor.data_ptr(), least, tensor.itemsize):
            raise InvalidArgumentError(
                f"this {type(tensor).__name__} has no memory of its own: it wraps "
                "another tensor, or its storage has been freed"
            )
    return tensor


def _is_plain(parts: Sequence[Tensor]) -> bool:
    """Whether this is one tensor whose memory holds its elements in order."""
    first = parts[0]
    is_lazy = first.is_conj() or first.is_neg()
    return len(parts) == 1 and first.is_contiguous() and not is_lazy


def _share_storage(one: Tensor, other: Tensor) -> bool:
    return bool(one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr())
