"""The symmetric tridiagonal matrix that Lanczos iteration builds."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import scipy

from grader.spectral.backend import NotConvergedError


@dataclass
class Tridiagonal:
    """The projection T of an operator M on a basis V: M V = V T + betas[-1] v e^T.

    v is the next Lanczos vector, and e is the last unit vector. betas[i] couples vectors i - 1 and i, so
    betas[0] is 0. Eigenvalues are in descending order. The methods call LAPACK directly, because SciPy's
    argument checks take longer than a small problem.
    """

    alphas: list[float] = field(default_factory=list)
    betas: list[float] = field(default_factory=lambda: [0.0])

    def __len__(self) -> int:
        return len(self.alphas)

    def append_row(self, alpha: float, beta: float) -> None:
        self.alphas.append(alpha)
        self.betas.append(beta)

    def compute_eigenpairs(self) -> tuple[np.ndarray, np.ndarray]:
        # The banded driver is SciPy 1.12's only way to LAPACK's divide and conquer for this matrix.
        band = np.array([self.betas[:-1], self.alphas])[-min(len(self), 2) :]
        values, vectors, status = scipy.linalg.lapack.dsbevd(band)
        if status:
            raise NotConvergedError(f"LAPACK's dsbevd failed with info={status}.")
        return values[::-1], vectors[:, ::-1]

    def estimate_residual(self, rank: int) -> tuple[float, float]:
        """Return the eigenvalue with rank - 1 larger ones, and its Ritz vector's residual, in linear time."""
        index = len(self) - rank + 1
        _, values, vectors, _ = scipy.linalg.lapack.dstemr(
            self.alphas, self.betas[1:], 2, 0.0, 0.0, index, index
        )
        return values[0], abs(self.betas[-1] * vectors[-1, 0])

    def truncate(self, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Restrict T to the span of these eigenpairs, and return the coefficients of the new basis in V."""
        arrowhead = np.diag(np.append(0.0, values))
        arrowhead[0, 1:] = arrowhead[1:, 0] = self.betas[-1] * vectors[-1]
        # Householder reduction leaves index 0, which stands for v, unchanged.
        reduced, rotation = scipy.linalg.hessenberg(arrowhead, calc_q=True)
        self.alphas = np.diag(reduced)[:0:-1].tolist()
        self.betas = [0.0, *np.diag(reduced, -1)[::-1].tolist()]
        return np.asarray(vectors @ rotation[1:, :0:-1])
