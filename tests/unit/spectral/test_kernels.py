"""The in-place operations against SciPy's public ones."""

import numpy as np
import pytest

from grader.spectral.kernels import create_product_accumulator, permute_symmetrically
from tests.unit.spectral.graph_builders import GRAPHS


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_permuted_product_is_added_in_place(index_type):
    A, rng = GRAPHS["weighted"](), np.random.default_rng(0)
    A.indices, A.indptr = A.indices.astype(index_type), A.indptr.astype(index_type)
    order, (x, y) = rng.permutation(A.shape[0]), rng.standard_normal((2, A.shape[0]))
    expected = y + 3 * A[order][:, order] @ x
    create_product_accumulator(permute_symmetrically(A, order), 3)(x, y)
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-9)
