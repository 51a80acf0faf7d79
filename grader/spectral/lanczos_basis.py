"""The vectors of a Lanczos run, reorthogonalized only as far as a measurement shows to be necessary.

Orthogonality is lost along converged Ritz vectors, and fastest along those with the largest values. These
converge first, so they lie in the span of a prefix of the basis, which is projected out at every step. Inner
products with a few random combinations of all vectors, the sketch, measure the remaining loss.
"""

import numpy as np
import scipy

from grader.spectral.kernels import combine_rows, orthogonalize_vector

BREAKDOWN_NORM = 1e-15
MAX_OVERLAP_RATIO = 1e-3  # of the overlap between two vectors to the tolerance
SKETCH_SIZE = 3  # It underestimates an overlap by 1 / MAX_OVERLAP_RATIO with a probability below 1e-9.
MIN_FULL_PASS_INTERVAL = 5  # in steps. If full passes are more frequent, the prefix grows.


class LanczosBasis:
    """Unit vectors that are orthogonal to the locked ones, and nearly so to each other. They are rows."""

    def __init__(self, locked: np.ndarray, capacity: int, tol: float, rng: np.random.Generator) -> None:
        self._rng, self._locked_count = rng, len(locked)
        self._max_overlap = MAX_OVERLAP_RATIO * tol
        self._rows = np.empty((len(locked) + capacity, locked.shape[1]))
        self._rows[: len(locked)] = locked
        self.vectors = self._rows[len(locked) :]
        self._sketch_weights = rng.standard_normal((len(self._rows), SKETCH_SIZE))
        self._reset(len(locked))

    def _reset(self, row_count: int) -> None:
        self._row_count = self._prefix_length = self._last_full_pass_row = row_count
        self._sketch = np.zeros((self._rows.shape[1], SKETCH_SIZE), order="F")
        self._is_full_pass_due = False

    def append_vector(self, vector: np.ndarray) -> float:
        """Orthogonalize vector in place, append it at unit length, and return its norm before scaling.

        If nothing remains of vector, a random one takes its index.
        """
        blas, row_count = scipy.linalg.blas, self._row_count
        if self._is_full_pass_due:  # The recurrence has two terms, so full passes come in pairs.
            norm = orthogonalize_vector(vector, self._rows[:row_count])
            self._is_full_pass_due = False
        else:
            norm = orthogonalize_vector(vector, self._rows[: self._prefix_length])
            if blas.dnrm2(blas.dgemv(1.0, self._sketch, vector, trans=1)) >= self._max_overlap * norm:
                norm = orthogonalize_vector(vector, self._rows[:row_count])
                if row_count - self._last_full_pass_row < MIN_FULL_PASS_INTERVAL:
                    self._prefix_length = row_count
                self._is_full_pass_due, self._last_full_pass_row = True, row_count
        row = self._rows[row_count]
        if norm > BREAKDOWN_NORM:
            np.multiply(vector, 1 / norm, out=row)
        else:
            row[:] = self._rng.standard_normal(len(row))
            row /= orthogonalize_vector(row, self._rows[:row_count])
        blas.dger(1.0, row, self._sketch_weights[row_count], a=self._sketch, overwrite_a=1)
        self._row_count += 1
        return norm

    def get_rows(self) -> np.ndarray:
        """Return the locked vectors, followed by the appended ones."""
        return self._rows[: self._row_count]

    def combine_vectors(self, coefficients: np.ndarray) -> np.ndarray:
        """Return orthonormal combinations of the first vectors, for orthonormal columns of coefficients."""
        rows = combine_rows(coefficients, self.vectors[: len(coefficients)])
        gram = scipy.linalg.blas.dgemm(1.0, rows.T, rows.T, trans_a=1)
        # One Newton-Schulz step squares the error in orthogonality.
        return combine_rows(1.5 * np.eye(len(rows)) - 0.5 * gram, rows)

    def restart(self, coefficients: np.ndarray) -> None:
        """Replace the vectors by these combinations, followed by the last vector."""
        last_vector, kept_count = self.get_rows()[-1].copy(), coefficients.shape[1]
        self.vectors[:kept_count] = self.combine_vectors(coefficients)
        self._reset(self._locked_count + kept_count)
        self.append_vector(last_vector)
