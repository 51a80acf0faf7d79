"""In-place vector and sparse operations for the CPU solver's inner loops.

On a small graph, the dispatch and allocation in `matrix @ vector` take longer than the product. Dense
operations use SciPy's BLAS, which updates in place. Every vector must be contiguous float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy


def create_product_accumulator(
    matrix: scipy.sparse.csr_matrix, scale: float = 1.0
) -> Callable[[np.ndarray, np.ndarray], None]:
    """Return a function of (x, y) that adds scale * matrix @ x to y. It does not check their lengths."""
    from scipy.sparse._sparsetools import csr_matvec  # SciPy has no public product with an output argument.

    return functools.partial(csr_matvec, *matrix.shape, matrix.indptr, matrix.indices, scale * matrix.data)


def permute_symmetrically(matrix: scipy.sparse.csr_matrix, order: np.ndarray) -> scipy.sparse.csr_matrix:
    """Return matrix[order][:, order], with unsorted column indices."""
    permuted = matrix[order]
    permuted.indices = invert_permutation(order).astype(permuted.indices.dtype).take(permuted.indices)
    permuted.has_sorted_indices = False
    return permuted


def invert_permutation(order: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


def combine_rows(coefficients: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the linear combinations of rows, one for each column of coefficients, as rows."""
    combinations: np.ndarray = scipy.linalg.blas.dgemm(1.0, rows.T, coefficients).T
    return combinations


def orthogonalize_vector(vector: np.ndarray, basis: np.ndarray) -> float:
    """Remove the span of the orthonormal rows of basis from vector, in place, and return its new norm."""
    blas, columns = scipy.linalg.blas, basis.T
    for _ in range(3):
        overlap = blas.dgemv(1.0, columns, vector, trans=1)
        blas.dgemv(-1.0, columns, overlap, 1.0, vector, overwrite_y=1)
        squared_norm = blas.ddot(vector, vector)
        if squared_norm > blas.ddot(overlap, overlap):  # Little cancellation, so the rounding error is small.
            return math.sqrt(squared_norm)
    return 0.0


def subtract_lanczos_terms(
    image: np.ndarray, current: np.ndarray, previous: np.ndarray, beta: float
) -> float:
    """Subtract beta * previous and alpha * current from image, in place, and return alpha."""
    blas = scipy.linalg.blas
    blas.daxpy(previous, image, len(image), -beta)
    alpha: float = blas.ddot(current, image)
    blas.daxpy(current, image, len(image), -alpha)
    return alpha
