"""A randomized test for copies of a repeated eigenvalue that a Lanczos run did not find.

The test asks whether threshold - p(L) is positive definite apart from the converged eigenvectors. It
eliminates the run's whole basis first. The Schur complement is much better conditioned than the matrix, and
differs from its projection by rank one, because only the next Lanczos vector is coupled to that basis.

Conjugate gradients cannot shrink a component with a negative eigenvalue without meeting negative curvature.
That component of a random vector is standard normal, so a residual below MISS_PROBABILITY shows that there is
none, and is wrong with at most that probability.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from grader.spectral.backend import NotConvergedError
from grader.spectral.filters import Filter
from grader.spectral.kernels import orthogonalize_vector

MAX_STEPS = 20_000
MISS_PROBABILITY = 1e-5


@dataclass(frozen=True)
class SearchedSubspace:
    """The span of the converged eigenvectors and of a Lanczos run's unconverged Ritz vectors."""

    rows: np.ndarray  # an orthonormal basis, followed by the next Lanczos vector
    eigenvectors: np.ndarray  # as rows
    unconverged_values: np.ndarray
    unconverged_residuals: np.ndarray


def choose_threshold(filter: Filter, filtered_values: np.ndarray, tol: float) -> float | None:
    """Return a value below any copy that would change the descending filtered_values, or None if all tie."""
    last_value = filtered_values[-1]
    # More copies of the last eigenvalue would only tie with it.
    tie_width = filter.get_tie_width(last_value, tol) + 1e-14 * filtered_values[0]
    larger_values = filtered_values[filtered_values > last_value + tie_width]
    return float(0.9 * larger_values[-1] + 0.1 * last_value) if len(larger_values) else None


def find_missed_direction(
    filter: Filter, threshold: float, subspace: SearchedSubspace, rng: np.random.Generator
) -> np.ndarray | None:
    """Return a vector with a large component along the missed eigenvectors above threshold, if any exist."""
    blas = scipy.linalg.blas
    node_count: int = subspace.rows.shape[1]
    last_vector, next_vector = subspace.rows[-2:]
    coupling = float(np.sum(subspace.unconverged_residuals**2 / (threshold - subspace.unconverged_values)))
    residual = rng.standard_normal(node_count)
    squared_norm = orthogonalize_vector(residual, subspace.rows[:-1]) ** 2
    direction = residual.copy()
    # The residuals are orthogonal, so their best convex combination has this sum as its inverse squared norm.
    inverse_squared_norm = 0.0
    for _ in range(MAX_STEPS):
        if squared_norm * (MISS_PROBABILITY**-2 - inverse_squared_norm) < 1:
            return None
        inverse_squared_norm += 1 / squared_norm
        negated_image = filter(direction)
        blas.daxpy(direction, negated_image, node_count, -threshold)
        blas.daxpy(next_vector, negated_image, node_count, coupling * blas.ddot(next_vector, direction))
        curvature = -blas.ddot(direction, negated_image)
        if curvature <= 0:
            return direction
        blas.daxpy(negated_image, residual, node_count, squared_norm / curvature)
        # The product leaves the complement only along last_vector. Rounding errors grow along eigenvectors.
        blas.daxpy(last_vector, residual, node_count, -blas.ddot(last_vector, residual))
        previous_squared_norm = squared_norm
        squared_norm = orthogonalize_vector(residual, subspace.eigenvectors) ** 2
        blas.daxpy(residual, blas.dscal(squared_norm / previous_squared_norm, direction))
    raise NotConvergedError(f"A missing eigenvector could not be ruled out in {MAX_STEPS} steps.")
