"""The lowest eigenpairs of the normalized Laplacian, with every copy of a repeated eigenvalue.

The spectrum of a graph is the union of those of its components. Each component with an edge has the
eigenvalue 0 once, with a known vector. Its other eigenpairs come from a dense solver if it is small.
Otherwise a GPU uses subspace iteration, and the CPU uses Lanczos iteration on the inverse or on a polynomial.

N is the normalized adjacency matrix, and L = I - N. Products with N skip the diagonal.
"""

from __future__ import annotations

import numpy as np
import scipy

from grader.spectral.backend import Array, Backend, Matrix, NotConvergedError, get_backend
from grader.spectral.filter_selection import open_fastest_filter
from grader.spectral.kernels import invert_permutation
from grader.spectral.lanczos import Lanczos
from grader.spectral.laplacian import compute_degrees, normalize_adjacency, subtract_from_identity
from grader.spectral.subspace import iterate_subspace

__all__ = ["NotConvergedError", "compute_lowest_eigenpairs"]

MAX_DENSE_NODES_PER_PAIR = 8
# With a looser one, Lanczos may stop before it has separated two close eigenvalues, and miss one of them.
MAX_LANCZOS_TOLERANCE = 1e-7


def compute_lowest_eigenpairs(
    A: scipy.sparse.csr_matrix, k: int, *, tol: float = 1e-8, seed: int = 0, device: str = "cpu"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the k lowest eigenvalues of A's Laplacian, ascending, and orthonormal eigenvectors as columns.

    A is symmetric with non-negative weights, and device is "cpu" or "cuda". Raises NotConvergedError unless
    each pair has |L v - value v| <= tol. The same seed gives the same result, on a GPU up to rounding. The
    components are always found on the CPU.
    """
    A = scipy.sparse.csr_matrix(A, dtype=np.float64)
    if not (A.has_canonical_format and A.data.all()):  # a stored zero would count as an edge
        A = A.copy()
        A.sum_duplicates()
        A.eliminate_zeros()
    _validate_arguments(A, k, tol)
    backend, rng = get_backend(device), np.random.default_rng(seed)
    xp, device_matrix = backend.xp, backend.sparse.csr_matrix(A)
    N, degree = normalize_adjacency(device_matrix, device), compute_degrees(device_matrix, device)
    components = [xp.asarray(nodes) for nodes in _find_largest_components(A, k)]

    # Each candidate is an eigenvalue, the nodes in its vector's support, and the vector's entries there.
    candidates = [(1.0, node, 1.0) for node in np.flatnonzero(np.diff(A.indptr) == 0)[:k].tolist()]
    nonzero_count = k - len(components)
    for nodes in components:
        null_vector = xp.sqrt(degree[nodes] / degree[nodes].sum())
        candidates.append((0.0, nodes, null_vector))
        if pair_count := min(nonzero_count, len(nodes) - 1):
            values, vectors = _compute_nonzero_eigenpairs(
                N if len(nodes) == A.shape[0] else N[nodes][:, nodes],
                null_vector,
                pair_count,
                tol,
                rng,
                backend,
            )
            candidates += zip(backend.to_host(values).tolist(), [nodes] * pair_count, vectors, strict=True)

    candidates.sort(key=lambda candidate: candidate[0])
    values, rows = np.empty(k), xp.zeros((k, A.shape[0]))
    for index, (value, nodes, entries) in enumerate(candidates[:k]):
        values[index], rows[index][nodes] = value, entries
    vectors = xp.ascontiguousarray(rows.T)
    _verify_eigenpairs(N, values, vectors, tol, backend)
    return values, backend.to_host(vectors)


def _verify_eigenpairs(N: Matrix, values: np.ndarray, vectors: Array, tol: float, backend: Backend) -> None:
    residuals = N @ vectors
    residuals -= vectors * backend.xp.asarray(1 - values)
    residual = float(backend.to_host(backend.xp.einsum("ij,ij->j", residuals, residuals)).max()) ** 0.5
    if not residual <= tol:
        raise NotConvergedError(f"The largest residual is {residual:.2g}, above the tolerance of {tol:g}.")


def _validate_arguments(A: scipy.sparse.csr_matrix, k: int, tol: float) -> None:
    if A.shape[0] != A.shape[1]:
        raise ValueError(f"The adjacency matrix must be square, not of shape {A.shape}.")
    if not 1 <= k <= A.shape[0]:
        raise ValueError(f"k must be between 1 and the number of nodes ({A.shape[0]}), not {k}.")
    if not tol > 0:
        raise ValueError(f"The tolerance must be positive, got tol={tol}.")
    if not np.all(np.isfinite(A.data) & (A.data >= 0)):
        raise ValueError("Edge weights must be finite and not negative.")
    # One product each way is much cheaper than a transposed copy.
    test_vector = np.random.default_rng(0).uniform(1, 2, A.shape[0])
    product = A @ test_vector
    if not np.all(abs(product - A.T @ test_vector) <= 1e-10 * product):
        raise ValueError("The adjacency matrix must be symmetric: list each edge in both directions.")


def _find_largest_components(A: scipy.sparse.csr_matrix, k: int) -> list[np.ndarray]:
    """Return the nodes of each of the k largest components that have an edge."""
    # In a symmetric matrix the strong components are the components, and SciPy finds them faster.
    _, labels = scipy.sparse.csgraph.connected_components(A, connection="strong")
    row_lengths = np.diff(A.indptr)
    sizes = np.bincount(labels[row_lengths > 0])
    largest_labels = np.argsort(-sizes, kind="stable")[: min(k, np.count_nonzero(sizes))]
    return [np.flatnonzero(labels == component) for component in largest_labels]


def _compute_nonzero_eigenpairs(
    N: Matrix, null_vector: Array, pair_count: int, tol: float, rng: np.random.Generator, backend: Backend
) -> tuple[Array, Array]:
    """Return the pair_count lowest eigenpairs of a connected graph's I - N, after that of null_vector.

    The eigenvectors are rows.
    """
    xp, k = backend.xp, pair_count + 1
    is_small = len(null_vector) <= max(backend.max_dense_nodes, MAX_DENSE_NODES_PER_PAIR * k)
    if not (is_small or backend.is_device):
        return _iterate_lanczos(N, null_vector, k, min(tol, MAX_LANCZOS_TOLERANCE), rng)
    L = subtract_from_identity(N, backend)
    if is_small:
        # Shifting null_vector's eigenvalue above the spectrum separates it from those that are nearly zero.
        values, vectors = xp.linalg.eigh(L.toarray() + 3 * xp.outer(null_vector, null_vector))
        return values[:pair_count], vectors[:, :pair_count].T
    vectors = iterate_subspace(L, null_vector, k, tol, int(rng.integers(2**31)), backend)
    return (vectors * (L @ vectors)).sum(axis=0), vectors.T


def _iterate_lanczos(
    N: Matrix, null_vector: np.ndarray, k: int, tol: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    with open_fastest_filter(N, k, tol, rng) as (filter, order):
        values, vectors = Lanczos(filter, len(order), k, tol, rng).compute_eigenpairs(null_vector[order])
    return values, vectors.take(invert_permutation(order), axis=1)
