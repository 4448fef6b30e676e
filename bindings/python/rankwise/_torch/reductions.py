"""PyTorch's operators, and the part of a reduction that a rank does by itself."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._calls import Op
from .._errors import InvalidArgumentError

# Our operator, and how a rank combines several tensors of its own.
OPERATORS: dict[Any, tuple[Op, Callable[..., Tensor]]] = {
    ReduceOp.SUM: ("sum", torch.add),
    ReduceOp.PREMUL_SUM: ("sum", torch.add),
    ReduceOp.AVG: ("avg", torch.add),
    ReduceOp.PRODUCT: ("prod", torch.mul),
    ReduceOp.MIN: ("min", torch.minimum),
    ReduceOp.MAX: ("max", torch.maximum),
    ReduceOp.BAND: ("bitand", torch.bitwise_and),
    ReduceOp.BOR: ("bitor", torch.bitwise_or),
    ReduceOp.BXOR: ("bitxor", torch.bitwise_xor),
}
# By number, as PyTorch's names for them are slow to look up.
PLAIN_OPS: dict[int, Op] = {
    kind.value: op for kind, (op, _) in OPERATORS.items() if kind != ReduceOp.PREMUL_SUM
}


class Reduction:
    __slots__ = ("combine", "factor", "op")

    def __init__(self, opts: Any) -> None:
        operator = opts.reduceOp
        kind = operator.op
        if kind not in OPERATORS:
            raise InvalidArgumentError(f"the rankwise backend has no {kind}")
        self.op, self.combine = OPERATORS[kind]
        self.factor = _factor(operator) if kind == ReduceOp.PREMUL_SUM else None

    def scale(self, own: Tensor) -> None:
        if self.factor is None:
            return
        if not (own.is_floating_point() or own.is_complex()):
            raise InvalidArgumentError(f"PREMUL_SUM takes floats, not {own.dtype}")
        own.mul_(self.factor)


def plain_op(opts: Any) -> Op | None:
    """`None` for one that has a factor, or that is unknown."""
    return PLAIN_OPS.get(opts.reduceOp.op.value)


def _factor(operator: Any) -> float:
    # Not every version has an attribute for it, but all can pickle it.
    _, factor = operator.__getstate__()
    return float(factor)
