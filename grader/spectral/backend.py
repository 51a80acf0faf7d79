"""Abstracts the differences between SciPy on the CPU and CuPy on the GPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import scipy

# A NumPy, SciPy or CuPy value. CuPy is optional, so its types cannot be named.
Array = Any
Matrix = Any
# One thread for each entry of the block, so that a warp reads whole rows of x.
RECURRENCE_KERNEL = """
    const long long row = i / width, column = i % width;
    T sum = weight * source - y;
    for (int entry = indptr[row]; entry < indptr[row + 1]; entry++)
        sum += data[entry] * x[(long long) indices[entry] * width + column];
    y = sum;
"""


class NotConvergedError(RuntimeError):
    """The eigenpairs could not be computed to the requested tolerance."""


@dataclass(frozen=True)
class Backend:
    xp: ModuleType  # numpy or cupy
    sparse: ModuleType  # scipy.sparse or cupyx.scipy.sparse
    to_host: Callable[[Array], np.ndarray]
    # (M, x, y, source, weights) -> M @ x - y + source * weights for C-ordered blocks. It may overwrite y.
    advance_recurrence: Callable[[Matrix, Array, Array, Array, Array], Array]
    max_dense_nodes: int  # up to this node count, solving for all eigenpairs is faster
    is_device: bool  # each read of a value waits for the work in the queue


def advance_recurrence(matrix: Matrix, x: Array, y: Array, source: Array, weights: Array) -> Array:
    return matrix @ x - y + source * weights


def get_backend(device: str) -> Backend:
    if device == "cpu":
        return Backend(np, scipy.sparse, np.asarray, advance_recurrence, max_dense_nodes=130, is_device=False)
    if device == "cuda":
        import cupy
        import cupyx.scipy.sparse

        kernel = cupy.ElementwiseKernel(
            "raw int32 indptr, raw int32 indices, raw T data, raw T x, int64 width, T source, T weight",
            "T y",
            RECURRENCE_KERNEL,
            "advance_recurrence",
        )

        def advance_on_gpu(matrix: Matrix, x: Array, y: Array, source: Array, weights: Array) -> Array:
            return kernel(matrix.indptr, matrix.indices, matrix.data, x, x.shape[1], source, weights, y)

        return Backend(
            cupy, cupyx.scipy.sparse, cupy.asnumpy, advance_on_gpu, max_dense_nodes=1000, is_device=True
        )
    raise ValueError(f"The device must be 'cpu' or 'cuda', not {device!r}.")
