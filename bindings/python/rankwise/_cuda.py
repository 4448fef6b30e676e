"""CUDA arrays."""

from typing import Any


class StreamOrdered:
    """A CUDA array for a non-blocking collective that takes its place on a stream.

    Later work there waits for the call, and sees its result. If the call fails that work
    goes on all the same, so wait for the request before you trust what it gives.

    `stream` is a handle, in place of the one that the array names.
    """

    def __init__(self, array: Any, stream: int | None = None) -> None:
        if not hasattr(array, "__cuda_array_interface__"):
            raise TypeError(f"a {type(array).__name__} is no CUDA array")
        self.array = array
        named = {} if stream is None else {"stream": stream}
        self.__cuda_array_interface__: dict[str, Any] = {
            **array.__cuda_array_interface__,
            **named,
            "rankwise_stream_ordered": True,
        }
