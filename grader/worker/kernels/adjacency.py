"""Products with an adjacency matrix that is a sparse torch tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.worker.kernels import deferred
from grader.worker.kernels.expressions import Product
from grader.worker.kernels.memo import cache_by_content, copy_to_numpy
from grader.worker.kernels.sparse import SparseMatrix, SparsityPattern

Entries = tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, int]]  # rows, columns, values, shape


def read_entries(matrix: Any) -> Entries | None:
    """Return the entries of a constant, non-empty float32 COO or CSR matrix on the CPU, or else None."""
    if not (isinstance(matrix, Tensor) and matrix.layout in (torch.sparse_coo, torch.sparse_csr)):
        return None
    if matrix.requires_grad or not (matrix.is_cpu and matrix.dtype == torch.float32 and matrix._nnz()):
        return None
    if matrix.ndim != 2 or matrix.dense_dim():
        return None
    if matrix.layout == torch.sparse_coo:
        (rows, columns), values = copy_to_numpy(matrix._indices()), matrix._values()
    else:
        rows = np.arange(matrix.shape[0]).repeat(np.diff(copy_to_numpy(matrix.crow_indices())))
        columns, values = copy_to_numpy(matrix.col_indices().long()), matrix.values()
    return rows, columns, copy_to_numpy(values), (matrix.shape[0], matrix.shape[1])


@cache_by_content
def _build_matrix(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int], is_mean: bool
) -> SparseMatrix:
    return SparseMatrix(
        SparsityPattern(rows, columns, shape), values / np.bincount(rows)[rows] if is_mean else values
    )


def _wrap_product(stock_product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def multiply(*args: Any, **kwargs: Any) -> Tensor:
        if len(args) >= 2 and not kwargs and (entries := read_entries(args[0])):
            is_mean = args[2:] == ("mean",) and args[0].layout == torch.sparse_csr
            shape = deferred.get_matrix_shape(args[1])
            if (len(args) == 2 or is_mean) and shape and shape[0] == entries[3][1]:
                return deferred.defer(
                    Product(_build_matrix(*entries, is_mean), deferred.to_expression(args[1]))
                )
        return stock_product(*args, **kwargs)

    return multiply


REPLACEMENTS: list[tuple[object, str, object]] = [
    (torch.sparse, "mm", _wrap_product(torch.sparse.mm)),
    (torch, "spmm", _wrap_product(torch.spmm)),
]
