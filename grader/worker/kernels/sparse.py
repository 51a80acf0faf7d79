"""Constant sparse matrices, and their products with a dense one, with gradients."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.worker.kernels.memo import cache_by_content

CsrArrays = tuple[Tensor, Tensor, Tensor]  # columns, row starts, values
CsrLayout = tuple[np.ndarray | slice, Tensor, Tensor]  # entry order, columns, row starts
MAX_CACHED_SELECTIONS = 16
MAX_USED_COLUMN_SHARE = 0.8  # Above it, computing all rows of the dense operand is as fast.


class RowSelection:
    """Indices of rows, in any order. Caches identify a selection by this object."""

    def __init__(self, indices: np.ndarray) -> None:
        self.indices = indices


class SparsityPattern:
    """The indices of a matrix's entries. SciPy's constructors cost more than a small batch's products."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> None:
        self.rows, self.columns, self.shape = rows, columns, shape
        self.layouts: dict[bool, CsrLayout] = {}

    def get_layout(self, transposed: bool) -> CsrLayout:
        if transposed not in self.layouts:
            major, minor = (self.columns, self.rows) if transposed else (self.rows, self.columns)
            size = self.shape[transposed]
            order: np.ndarray | slice = slice(None)
            if (major[1:] < major[:-1]).any():
                # NumPy sorts short integers by radix, in linear time.
                order = major.astype(np.min_scalar_type(size)).argsort(kind="stable")
            row_starts = np.zeros(size + 1, np.int64)
            np.bincount(major, minlength=size).cumsum(out=row_starts[1:])
            self.layouts[transposed] = order, torch.from_numpy(minor[order]), torch.from_numpy(row_starts)
        return self.layouts[transposed]

    @functools.lru_cache(MAX_CACHED_SELECTIONS)  # noqa: B019 (the size is bounded)
    def select_rows(
        self, selection: RowSelection, drop_columns: bool
    ) -> tuple[np.ndarray, "SparsityPattern", RowSelection | None]:
        """Return the selected rows' entries, their pattern, and the columns that it keeps (None: all)."""
        order, _, row_starts = self.get_layout(False)
        starts, counts = row_starts.numpy()[selection.indices], np.diff(row_starts.numpy())[selection.indices]
        rows = np.arange(len(counts)).repeat(counts)
        positions = np.arange(len(rows)) + (starts + counts - counts.cumsum())[rows]
        entries = np.arange(len(self.rows))[order][positions]
        columns = self.columns[entries]
        column_count, column_selection = self.shape[1], None
        if drop_columns:
            used_columns, renumbered_columns = np.unique(columns, return_inverse=True)
            if 0 < len(used_columns) <= MAX_USED_COLUMN_SHARE * column_count:
                columns, column_count = renumbered_columns, len(used_columns)
                column_selection = RowSelection(used_columns)
        return entries, SparsityPattern(rows, columns, (len(counts), column_count)), column_selection


# Layers receive the same edges as new tensors. This lets them share one pattern's layouts and selections.
get_shared_pattern = cache_by_content(SparsityPattern)


class SparseMatrix:
    """Repeated entries are added up. values defaults to ones."""

    def __init__(
        self, pattern: SparsityPattern, values: np.ndarray | None = None, symmetric: bool = False
    ) -> None:
        self.pattern, self.symmetric = pattern, symmetric
        self.values = np.ones(len(pattern.rows), np.float32) if values is None else values.astype(np.float32)
        self.csr_arrays: dict[bool, CsrArrays] = {}

    @functools.lru_cache(MAX_CACHED_SELECTIONS)  # noqa: B019 (the size is bounded)
    def select_rows(
        self, selection: RowSelection, drop_columns: bool
    ) -> tuple["SparseMatrix", RowSelection | None]:
        """Return the selected rows, and the columns that they keep (None: all)."""
        entries, pattern, column_selection = self.pattern.select_rows(selection, drop_columns)
        return SparseMatrix(pattern, self.values[entries]), column_selection

    def multiply(self, dense: Tensor, transposed: bool = False) -> Tensor:
        if dense.requires_grad and torch.is_grad_enabled():
            return _Product.apply(self, transposed, dense)
        return self.compute_product(transposed, dense)

    def get_csr_arrays(self, transposed: bool) -> CsrArrays:
        transposed = transposed and not self.symmetric
        if transposed not in self.csr_arrays:
            order, columns, row_starts = self.pattern.get_layout(transposed)
            self.csr_arrays[transposed] = columns, row_starts, torch.from_numpy(self.values[order])
        return self.csr_arrays[transposed]

    def compute_product(self, transposed: bool, dense: Tensor) -> Tensor:
        columns, row_starts, values = self.get_csr_arrays(transposed)
        # A weighted embedding_bag is a CSR product, and three times as fast as torch's sparse product.
        rows = dense.detach().contiguous()
        return torch.embedding_bag(rows, columns, row_starts, False, 0, False, values, True)[0]


def build_selection_matrix(indices: np.ndarray, column_count: int) -> SparseMatrix:
    """Return the matrix M for which M @ x is x[indices]."""
    return SparseMatrix(SparsityPattern(np.arange(len(indices)), indices, (len(indices), column_count)))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, transposed: bool, dense: Tensor) -> Tensor:
        ctx.matrix, ctx.transposed = matrix, transposed
        return matrix.compute_product(transposed, dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return None, None, ctx.matrix.multiply(gradient, not ctx.transposed)
