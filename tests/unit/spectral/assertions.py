"""Compares the eigensolver's result with LAPACK's."""

import numpy as np

from grader.spectral.laplacian import build_laplacian
from grader.spectral.solver import compute_lowest_eigenpairs


def assert_lowest_eigenpairs(A, k, *, tol=1e-8, expected_values=None, **options):
    L = build_laplacian(A)
    expected_values = np.linalg.eigvalsh(L.toarray()) if expected_values is None else expected_values
    values, vectors = compute_lowest_eigenpairs(A, k, tol=tol, **options)
    assert isinstance(vectors, np.ndarray) and vectors.shape == (A.shape[0], k)
    assert np.all(np.diff(values) >= 0)
    np.testing.assert_allclose(values, expected_values[:k], rtol=0, atol=tol)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(k), rtol=0, atol=1e-12)
    assert np.linalg.norm(L @ vectors - vectors * values, axis=0).max() <= tol
    return values
