"""A randomized estimate of how the Laplacian's eigenvalues are distributed, by Lanczos quadrature."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy

from grader.spectral.kernels import create_product_accumulator, subtract_lanczos_terms
from grader.spectral.tridiagonal import Tridiagonal

QUADRATURE_STEPS = 30
BEYOND_SPECTRUM = 2.04  # The eigenvalues of a normalized Laplacian are at most 2.


@dataclass(frozen=True)
class SpectralDensity:
    nodes: np.ndarray  # ascending
    counts: np.ndarray  # the estimated number of eigenvalues that each node stands for

    def estimate_count_below(self, value: float) -> float:
        return float(np.interp(value, self.nodes, np.cumsum(self.counts) - self.counts / 2, left=0))

    def bracket_eigenvalue(self, k: int) -> tuple[float, float]:
        """Return two consecutive nodes, of which the second exceeds the k-th eigenvalue."""
        # Gauss quadrature brackets the count: the weights up to one node belong to eigenvalues below the
        # next. The count is random (chi-squared), so add a margin that makes fewer than k very unlikely.
        index = min(int(np.searchsorted(np.cumsum(self.counts), 2 * k + 30)), len(self.nodes) - 1)
        return float(self.nodes[index]), float(np.append(self.nodes, BEYOND_SPECTRUM)[index + 1])


def estimate_spectral_density(N: scipy.sparse.csr_matrix, rng: np.random.Generator) -> SpectralDensity:
    """Return the density of the eigenvalues of L = I - N."""
    add_product, blas, T = create_product_accumulator(N), scipy.linalg.blas, Tridiagonal()
    start_vector = rng.standard_normal(N.shape[0])
    squared_norm = blas.ddot(start_vector, start_vector)
    current = previous = start_vector / math.sqrt(squared_norm)
    for _ in range(QUADRATURE_STEPS):
        image = np.zeros(len(current))
        add_product(current, image)
        alpha = subtract_lanczos_terms(image, current, previous, T.betas[-1])
        beta = math.sqrt(blas.ddot(image, image))
        T.append_row(alpha, beta)
        if beta < 1e-8:  # The Krylov space holds every distinct eigenvalue.
            break
        previous, current = current, blas.dscal(1 / beta, image)
    values, vectors = T.compute_eigenpairs()
    return SpectralDensity(1 - values, squared_norm * vectors[0] ** 2)
