"""A polynomial p for which the lowest eigenvalues of L are the highest of p(L), and further apart.

Lanczos on p(L) needs about as many sparse products as on L, but several times fewer basis vectors. Keeping
those orthogonal is where a plain solver spends most of its time.
"""

from __future__ import annotations

import math

import numpy as np
import scipy

from grader.spectral.kernels import create_product_accumulator
from grader.spectral.spectral_density import SpectralDensity

BASE_DEGREE = 9  # Beyond this, the extra sparse products cost more than the shorter basis saves.
MIN_CUTOFF_GROWTH = 1.3  # of degree * sqrt(cutoff). A low cutoff needs a higher degree to map 0 well above 1.
MIN_CUTOFF_MARGIN = 4e-3  # above the quadrature node, which may be the k-th eigenvalue itself


class ChebyshevFilter:
    """Applies p(L), where L = I - N.

    p exceeds 1 and decreases up to a cutoff past the k-th eigenvalue, and is at most 1 beyond the cutoff.
    """

    floor = 1.0

    def __init__(self, N: scipy.sparse.csr_matrix, density: SpectralDensity, k: int, tol: float) -> None:
        lower_node, upper_node = density.bracket_eigenvalue(k)
        cutoff = max(upper_node, lower_node + MIN_CUTOFF_MARGIN)
        # p is the Chebyshev polynomial of x = (center - L) / radius. x maps [cutoff, upper_bound] to [-1, 1].
        upper_bound = max(1.01 * density.nodes[-1], cutoff + 0.5)
        self._center, self._radius = float(upper_bound + cutoff) / 2, float(upper_bound - cutoff) / 2

        # Rounding errors grow with p(0), so a tight tolerance allows less gain.
        max_gain = min(max(tol * 1e17, 1e2), 1e5)
        max_degree = math.acosh(max_gain) / math.acosh(self._center / self._radius)
        degree = int(min(max(BASE_DEGREE, MIN_CUTOFF_GROWTH / math.sqrt(cutoff)), max_degree))
        # An odd degree maps any eigenvalue above the estimated upper_bound below -1, where it is harmless.
        self.degree = max(degree - 1, 0) | 1
        self._add_product = create_product_accumulator(N, 2 / self._radius)

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        add_product, blas, length = self._add_product, scipy.linalg.blas, len(vector)
        diagonal = 2 * (self._center - 1) / self._radius  # 2x is this plus a multiple of N.
        previous, current = vector.copy(), diagonal * vector
        add_product(vector, current)
        blas.dscal(0.5, current)
        for _ in range(self.degree - 1):
            blas.daxpy(current, blas.dscal(-1.0, previous), length, diagonal)
            add_product(current, previous)
            previous, current = current, previous
        return current

    def recover_eigenvalues(self, filtered_values: np.ndarray) -> np.ndarray:
        return np.asarray(self._center - self._radius * np.cosh(np.arccosh(filtered_values) / self.degree))

    def get_residual_factors(self, filtered_values: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return 2 / np.maximum(filtered_values - 1, 1e-100)  # Errors lie mostly where p is at most 1.

    def get_tie_width(self, filtered_value: float, tol: float) -> float:
        return tol * (filtered_value - 1)
