"""Caches values derived from a tensor, for as long as the tensor cannot have changed.

torch's version counter tracks in-place edits, except those through `.data`, NumPy and DLPack. A storage that
was exported through one of those is marked, and nothing is cached for it again.
"""

import collections
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
MAX_CACHED_CALLS = 4


def is_plain_matrix(value: Any, dtype: torch.dtype = torch.float32) -> bool:
    """Return whether value is a dense, non-empty CPU matrix of dtype, and not of a tensor subclass.

    Always False under autocast or a functorch transform.
    """
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.dtype == dtype
        and value.ndim == 2
        and value.is_cpu
        and value.layout == torch.strided
        and value.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
    )


class TensorCache(Generic[T]):
    def __init__(self) -> None:
        self.entries: dict[int, tuple[weakref.ref[Tensor], int, T]] = {}

    def get(self, tensor: Tensor) -> T | None:
        entry = self.entries.get(id(tensor))
        return entry[2] if entry and entry[1] == tensor._version and _is_private(tensor) else None

    def put(self, tensor: Tensor, value: T) -> T:
        if not tensor.is_inference() and _is_private(tensor):
            key = id(tensor)
            reference = weakref.ref(tensor, lambda _: self.entries.pop(key, None))
            self.entries[key] = reference, tensor._version, value
        return value


def cache_by_content(function: Callable[..., T]) -> Callable[..., T]:
    """Cache the latest calls of function, whose arguments are arrays that nothing changes afterwards."""
    calls: collections.deque[tuple[tuple[Any, ...], T]] = collections.deque(maxlen=MAX_CACHED_CALLS)

    def call_once(*arguments: Any) -> T:
        for previous_arguments, result in calls:
            if all(map(np.array_equal, arguments, previous_arguments)):
                return result
        calls.appendleft((arguments, function(*arguments)))
        return calls[0][1]

    return call_once


def read_indices(index: object, size: int | None) -> np.ndarray | None:
    """Return a copy of index if it is a vector of int64 in range(size), or else None. size may be None."""
    if type(index) is not Tensor or not is_plain_matrix(index[None], torch.int64):
        return None
    indices = copy_to_numpy(index)
    return indices if indices.view(np.uint64).max() < (2**63 if size is None else size) else None


def read_edges(edge_index: object, node_count: int) -> np.ndarray | None:
    """Return a copy of edge_index if it is a valid, non-empty edge list of node_count nodes, or else None."""
    if not (
        isinstance(edge_index, Tensor) and is_plain_matrix(edge_index, torch.int64) and len(edge_index) == 2
    ):
        return None
    indices = read_indices(edge_index.ravel(), node_count)
    return None if indices is None else indices.reshape(2, -1)


def copy_to_numpy(tensor: Tensor) -> np.ndarray:
    """Return a NumPy copy of tensor, since a view would count as exporting its storage."""
    return tensor.detach().clone(memory_format=torch.contiguous_format).numpy()


def _is_private(tensor: Tensor) -> bool:
    # torch itself makes a storage unresizable once NumPy shares it, in either direction.
    storage = tensor.untyped_storage()
    return storage.resizable() and not hasattr(storage, "is_exported")


def _mark_exported(*tensors: object) -> None:
    for tensor in tensors:
        if type(tensor) is Tensor and tensor.layout == torch.strided:
            tensor.untyped_storage().is_exported = True  # type: ignore[attr-defined]


def _wrap_exporter(function: Callable[..., Any]) -> Callable[..., Any]:
    def call_and_mark(*args: Any, **kwargs: Any) -> Any:
        _mark_exported(*args)
        result = function(*args, **kwargs)
        _mark_exported(*args)  # assigning to .data swaps the storage
        return result

    return call_and_mark


_data_descriptor: Any = Tensor.data
REPLACEMENTS: list[tuple[object, str, object]] = [
    (
        Tensor,
        "data",
        property(_wrap_exporter(_data_descriptor.__get__), _wrap_exporter(_data_descriptor.__set__)),
    ),
    (Tensor, "__dlpack__", _wrap_exporter(Tensor.__dlpack__)),
]
