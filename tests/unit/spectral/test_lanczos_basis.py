"""The loss of orthogonality under partial reorthogonalization."""

import numpy as np

from grader.spectral.kernels import subtract_lanczos_terms
from grader.spectral.lanczos_basis import LanczosBasis


def test_overlaps_stay_below_the_tolerance():
    diagonal, tol = 1 / np.arange(1, 301), 1e-8
    for seed in range(200):
        rng = np.random.default_rng(seed)
        basis, beta = LanczosBasis(np.eye(1, len(diagonal)), 61, tol, rng), 0.0
        basis.append_vector(rng.standard_normal(len(diagonal)))
        for _ in range(60):
            previous, current = basis.get_rows()[-2:]
            image = diagonal * current
            subtract_lanczos_terms(image, current, previous, beta)
            beta = basis.append_vector(image)
        rows = basis.get_rows()
        np.testing.assert_allclose(rows @ rows.T, np.eye(len(rows)), rtol=0, atol=tol / 20)
