"""The inverse of a shifted Laplacian, for graphs whose small separators keep its factors sparse."""

from __future__ import annotations

import atexit
import contextlib
import threading
from collections.abc import Iterator

import numpy as np
import scipy

# If a daemon thread holds SuperLU's memory when Python exits, SciPy's clean-up raises: exit status 120.
_factors_lock = threading.Lock()
atexit.register(_factors_lock.acquire)


class ShiftInvertFilter:
    """Applies (L + shift)^-1, whose highest eigenvalues belong to the lowest of L = I - N."""

    floor = 0.0

    def __init__(self, N: scipy.sparse.csr_matrix, tol: float) -> None:
        # Rounding errors grow with 1 / shift, so a tight tolerance needs a larger one.
        self._shift = min(max(1e-14 / tol, 1e-7), 0.1)
        self._shifted = (1 + self._shift) * scipy.sparse.identity(N.shape[0], format="csr") - N
        # The matrix is positive definite, so it needs no pivoting. Its supernodes are too small for panels.
        self.factors = scipy.sparse.linalg.splu(
            self._shifted.T, "MMD_AT_PLUS_A", 0, relax=1, panel_size=1, options={"SymmetricMode": True}
        )

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        solution: np.ndarray = self.factors.solve(vector, "T")  # the same system, by SuperLU's faster loop
        return solution

    def recover_eigenvalues(self, filtered_values: np.ndarray) -> np.ndarray:
        return 1 / filtered_values - self._shift

    def get_residual_factors(self, filtered_values: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return np.asarray(2 * scipy.linalg.blas.dnrm2(self._shifted @ direction) / filtered_values)

    def get_tie_width(self, filtered_value: float, tol: float) -> float:
        return tol * filtered_value**2 / 2


@contextlib.contextmanager
def open_shift_invert_filter(N: scipy.sparse.csr_matrix, tol: float) -> Iterator[ShiftInvertFilter]:
    """Factor L, and free the factors before the interpreter may exit."""
    with _factors_lock:
        inverse = ShiftInvertFilter(N, tol)
        try:
            yield inverse
        finally:
            del inverse.factors
