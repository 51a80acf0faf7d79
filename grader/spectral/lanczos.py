"""Lanczos iteration that does not miss copies of a repeated eigenvalue.

A run from one start vector finds one direction in each eigenspace. After each run, the solver therefore tests
whether the orthogonal complement of its result still holds a target eigenvalue, and runs again there until it
does not.

It runs on the CPU, where it needs several times fewer products than a block method. SciPy's solver cannot
resume from known eigenvectors. Vectors are rows, so that each is contiguous.
"""

import math

import numpy as np

from grader.spectral.backend import NotConvergedError
from grader.spectral.filters import Filter
from grader.spectral.kernels import subtract_lanczos_terms
from grader.spectral.lanczos_basis import LanczosBasis
from grader.spectral.missed_copies import SearchedSubspace, choose_threshold, find_missed_direction
from grader.spectral.tridiagonal import Tridiagonal

MAX_STEPS = 20_000
# Near convergence, a residual falls by a factor of 10 in about this fraction of the steps so far, or more.
STEP_FRACTION_PER_DIGIT = 0.025


def get_basis_size(k: int) -> int:
    """Return the number of Lanczos vectors to keep: enough that most runs need no restart."""
    return 6 * k + 100


class Lanczos:
    """Finds the k lowest eigenvectors of a connected graph's Laplacian, given the first."""

    def __init__(self, filter: Filter, n: int, k: int, tol: float, rng: np.random.Generator) -> None:
        self.filter, self.n, self.k, self.tol, self.rng = filter, n, k, tol, rng

    def compute_eigenpairs(self, null_vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the k - 1 eigenvalues that follow 0, and their eigenvectors as rows."""
        target_count = self.k - 1
        # filtered_values are eigenvalues of p(L).
        filtered_values, eigenvectors = np.empty(0), np.empty((0, self.n))
        start_vector = None
        for _ in range(2 * self.k):  # Each run should permanently add at least one eigenvector.
            new_values, new_vectors, subspace = self._run_lanczos(
                filtered_values, np.vstack([null_vector, eigenvectors]), start_vector
            )
            if len(filtered_values):
                filtered_values = np.concatenate([filtered_values, new_values])
                best_indices = np.argsort(-filtered_values, kind="stable")[:target_count]
                filtered_values = filtered_values[best_indices]
                eigenvectors = np.vstack([eigenvectors, new_vectors])[best_indices]
            else:
                filtered_values, eigenvectors = new_values, new_vectors
            if len(filtered_values) < target_count:
                continue
            threshold = choose_threshold(self.filter, filtered_values, self.tol)
            if threshold is not None:
                start_vector = find_missed_direction(self.filter, threshold, subspace, self.rng)
            if threshold is None or start_vector is None:
                return self.filter.recover_eigenvalues(filtered_values), eigenvectors
        raise NotConvergedError(f"Eigenvectors were still missing after {2 * self.k} Lanczos runs.")

    def _run_lanczos(
        self, locked_values: np.ndarray, locked_vectors: np.ndarray, start_vector: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, SearchedSubspace]:
        """Return the new eigenpairs that one thick-restart run finds, and the subspace that it searched.

        locked_vectors holds the null vector and the eigenvectors of locked_values.
        """
        max_size = min(get_basis_size(self.k), self.n - len(locked_vectors) - 1)
        basis = LanczosBasis(locked_vectors, max_size + 1, self.tol, self.rng)
        basis.append_vector(self.rng.standard_normal(self.n) if start_vector is None else start_vector)
        V, T = basis.vectors, Tridiagonal()
        target_count = max(1, self.k - len(locked_vectors))
        next_check_step = 2 * target_count
        for step in range(1, MAX_STEPS):
            size = len(T) + 1
            image = self.filter(V[size - 1])
            alpha = subtract_lanczos_terms(image, V[size - 1], V[max(size - 2, 0)], T.betas[-1])
            beta = basis.append_vector(image)
            T.append_row(alpha, beta)
            if size < max_size:
                if step < next_check_step:
                    continue
                # The last target usually converges last, and one eigenpair of T is much cheaper than all.
                value, residual = T.estimate_residual(target_count)
                excess = self._compute_excess(np.array([value]), np.array([residual]), V[size])
                if excess >= 1 and value > self.filter.floor:
                    next_check_step = _schedule_check(step, excess)
                    continue

            values, vectors = T.compute_eigenpairs()
            residuals = abs(beta * vectors[-1])
            count = self._count_target_values(values, locked_values)
            excess = self._compute_excess(values[:count], residuals[:count], V[size])
            if excess < 1:
                new_vectors = basis.combine_vectors(vectors[:, :count])
                eigenvectors = np.vstack([locked_vectors, new_vectors])
                subspace = SearchedSubspace(basis.get_rows(), eigenvectors, values[count:], residuals[count:])
                return values[:count], new_vectors, subspace
            target_count, next_check_step = count, _schedule_check(step, excess)
            if size == max_size:  # Restart from the better half of the Ritz vectors.
                basis.restart(T.truncate(values[: size // 2], vectors[:, : size // 2]))
        raise NotConvergedError(f"Lanczos did not reach a residual of {self.tol:g} in {MAX_STEPS} steps.")

    def _count_target_values(self, values: np.ndarray, locked_values: np.ndarray) -> int:
        """Return how many Ritz values pass the filter and rank among the best k - 1, at least 1."""
        rank = np.arange(len(values)) + (locked_values > values[:, None]).sum(axis=1)
        return max(1, int(np.sum((rank < self.k - 1) & (values > self.filter.floor))))

    def _compute_excess(self, values: np.ndarray, residuals: np.ndarray, direction: np.ndarray) -> float:
        """Return the largest residual for L over the tolerance, given the residuals for p(L)."""
        return float((residuals * self.filter.get_residual_factors(values, direction)).max()) / self.tol


def _schedule_check(step: int, excess: float) -> int:
    """Return the first step at which a residual of excess times the tolerance may have converged."""
    return step + max(1, round(step * STEP_FRACTION_PER_DIGIT * math.log10(min(excess, 1e8))))
