"""The interface of the spectral transformations that Lanczos iteration runs on."""

from typing import Protocol

import numpy as np


class Filter(Protocol):
    """A function p(L) that decreases over the target eigenvalues, and is above floor there."""

    floor: float

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        """Return p(L) @ vector in a new array."""

    def recover_eigenvalues(self, filtered_values: np.ndarray) -> np.ndarray:
        """Return the eigenvalues of L that p maps to filtered_values."""

    def get_residual_factors(self, filtered_values: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Return the factors that turn residuals for p(L) along direction into residuals for L."""

    def get_tie_width(self, filtered_value: float, tol: float) -> float:
        """Return a difference between values of p that amounts to less than tol between eigenvalues."""
