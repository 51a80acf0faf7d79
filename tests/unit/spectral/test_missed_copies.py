"""The test for missed eigenvectors, on a diagonal operator."""

import functools

import numpy as np
import pytest

from grader.spectral.kernels import orthogonalize_vector
from grader.spectral.missed_copies import SearchedSubspace, find_missed_direction

THRESHOLD = 1.2


def search_subspace(diagonal, start_vector, step_count):
    """Return the Krylov space of start_vector. Index 0 is the only converged eigenvector."""
    rows = np.eye(1, len(diagonal))
    vector = start_vector.copy()
    for _ in range(step_count + 1):
        norm = orthogonalize_vector(vector, rows)
        rows = np.vstack([rows, vector / norm])
        vector = diagonal * rows[-1]
    values, vectors = np.linalg.eigh(rows[1:-1] * diagonal @ rows[1:-1].T)
    return SearchedSubspace(rows, rows[:1], values, abs(norm * vectors[-1]))


@pytest.mark.parametrize(("second_value", "is_missed"), [(1.21, True), (1.19, False)])
def test_eigenvector_is_detected_however_much_of_it_the_basis_holds(second_value, is_missed):
    rng = np.random.default_rng(0)
    diagonal = np.concatenate([[2, second_value], rng.uniform(-1, 1, 300)])
    start_vector = np.concatenate([[0, 1e-6], rng.standard_normal(300)])
    for step_count in range(2, 40):
        subspace = search_subspace(diagonal, start_vector, step_count)
        if subspace.unconverged_values.max() >= THRESHOLD:
            break
        direction = find_missed_direction(functools.partial(np.multiply, diagonal), THRESHOLD, subspace, rng)
        assert (direction is not None) == is_missed
    assert step_count > 20
