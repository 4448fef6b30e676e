"""The other ways to call a collective, which a method in Python would hide.

`group.allgather([a, b], x)` is short for `group.allgather([[a, b]], [x], options)`.
"""

import functools
from collections.abc import Callable, Mapping
from datetime import timedelta
from numbers import Integral
from typing import Any, TypeVar, cast, get_args, get_origin

import torch.distributed as dist
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Signature = Mapping[str, Any]
"""The names of the parameters, and their types."""

Tensors = list[Tensor]
Lists = list[list[Tensor]]
Sizes = list[Integral]

# The parameters that stand for fields of the options. All but the root may be left out.
FIELDS = {"root": "rootRank", "op": "reduceOp", "timeout": "timeout"}
ROOT: Signature = {"root": Integral}
OP: Signature = {"op": dist.ReduceOp | dist.ReduceOp.RedOpType}
TIMEOUT: Signature = {"timeout": timedelta | None}


def overloaded(options: type, full: Signature, *short: Signature) -> Callable[[F], F]:
    """Gives a method that takes `full` and `options` the signatures in `short` too."""
    signatures = [{**full, "opts": options}, *short]
    kinds = [get_origin(kind) or kind for kind in signatures[0].values()]
    is_flat = Lists not in full.values()

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def resolve(self: Any, *args: Any, **kwargs: Any) -> Any:
            # As the dispatcher calls it.
            if (
                list(map(type, args)) == kinds
                and not kwargs
                and (is_flat or _is_full(args, full))
            ):
                return method(self, *args)
            for signature in signatures:
                if (given := _bind(signature, args, kwargs)) is not None:
                    return method(self, *_in_full(given, signature, full, options))
            forms = " or ".join(f"({', '.join(names)})" for names in signatures)
            return self._member.refuse(f"{method.__name__} takes {forms}")

        return cast(F, resolve)

    return decorate


def _is_full(args: tuple[Any, ...], full: Signature) -> bool:
    pairs = zip(args, full.values(), strict=False)
    return all(kind is not Lists or _fits(value, kind) for value, kind in pairs)


def _bind(
    signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    given = dict(zip(signature, args, strict=False)) | kwargs
    required = signature.keys() - {"opts", "op", "timeout"}
    is_match = (
        len(given) == len(args) + len(kwargs)
        and required <= given.keys() <= signature.keys()
        and all(_fits(value, signature[name]) for name, value in given.items())
    )
    return given if is_match else None


def _fits(value: object, kind: Any) -> bool:
    if get_origin(kind) is not list:
        return isinstance(value, kind)
    (inner,) = get_args(kind)
    return isinstance(value, list | tuple) and all(_fits(one, inner) for one in value)


def _in_full(
    given: dict[str, Any], signature: Signature, full: Signature, options: type
) -> list[Any]:
    opts = given.get("opts") or options()
    for name, field in FIELDS.items():
        if given.get(name) is not None:
            setattr(opts, field, given[name])
    pairs = zip(signature.items(), full.values(), strict=False)
    data = [
        given[name] if kind == due else [given[name]] for (name, kind), due in pairs
    ]
    return [*data, opts]
