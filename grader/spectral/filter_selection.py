"""Chooses between the inverse and a polynomial for a connected graph.

A polynomial needs more products the lower the target eigenvalues are. The inverse does not, but its factors
are sparse only if the graph has small separators.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
import scipy

from grader.spectral.chebyshev import ChebyshevFilter
from grader.spectral.filters import Filter
from grader.spectral.kernels import invert_permutation, permute_symmetrically
from grader.spectral.shift_invert import open_shift_invert_filter
from grader.spectral.spectral_density import estimate_spectral_density

# A fill ratio is the squared size of a separator over the number of entries. Planar meshes have 0.2 to 1.
NEGLIGIBLE_FILL_RATIO = 0.02
MESH_ENVELOPE_RATIO = 6  # of the entries in the matrix's envelope to its own, on a mesh of 1,000 nodes
MAX_HUB_RATIO = 100  # of the squared maximum degree to the number of entries
MAX_TREE_LIKE_FILL_RATIO = 50
MAX_TREE_LIKE_CYCLES_PER_NODE = 0.15
# On a planar mesh the filters are equally fast at this many eigenvalues below LOW_EIGENVALUE per target.
BREAK_EVEN_COUNT_RATIO = 4
LOW_EIGENVALUE = 0.02


@contextlib.contextmanager
def open_fastest_filter(
    N: scipy.sparse.csr_matrix, k: int, tol: float, rng: np.random.Generator
) -> Iterator[tuple[Filter, np.ndarray]]:
    """Yield a filter for the k lowest eigenvalues of I - N, and the order of the nodes in its vectors."""
    search_order, parents = scipy.sparse.csgraph.breadth_first_order(N, 0)
    if factor_cost := _estimate_factor_cost(N, search_order, parents):
        # Adjacent rows of equal length help the CPU's branch prediction in a sparse product. Among them, the
        # breadth-first order helps its cache.
        degree_order = search_order[np.argsort(np.diff(N.indptr)[search_order], kind="stable")]
        sorted_matrix = permute_symmetrically(N, degree_order)
        density = estimate_spectral_density(sorted_matrix, rng)
        if density.estimate_count_below(LOW_EIGENVALUE) < BREAK_EVEN_COUNT_RATIO * k * factor_cost:
            yield ChebyshevFilter(sorted_matrix, density, k, tol), degree_order
            return
    with open_shift_invert_filter(permute_symmetrically(N, search_order), tol) as inverse:
        yield inverse, search_order


def _estimate_factor_cost(N: scipy.sparse.csr_matrix, search_order: np.ndarray, parents: np.ndarray) -> float:
    """Return the cost of factoring per entry of N: 1 for a planar mesh, and 0 if it is negligible."""
    fill_cost = _estimate_fill_cost(N, search_order, parents)
    # SuperLU's minimum degree ordering takes time quadratic in the maximum degree.
    hub_cost: float = int(np.diff(N.indptr).max()) ** 2 / N.nnz / MAX_HUB_RATIO
    return max(hub_cost, fill_cost) if hub_cost > 1 else fill_cost


def _estimate_fill_cost(N: scipy.sparse.csr_matrix, search_order: np.ndarray, parents: np.ndarray) -> float:
    cycle_count = N.nnz // 2 - N.shape[0] + 1
    if cycle_count <= min(
        MAX_TREE_LIKE_CYCLES_PER_NODE * N.shape[0], (MAX_TREE_LIKE_FILL_RATIO * N.nnz) ** 0.5
    ):
        return 0.0
    # The search's queue separates the graph, and so do the edges outside a spanning tree.
    positions = invert_permutation(search_order)
    queue_sizes = positions[1:] - positions[parents[1:]]
    fill_ratio: float = min(int(queue_sizes.max()), cycle_count) ** 2 / N.nnz
    if fill_ratio <= NEGLIGIBLE_FILL_RATIO:
        return 0.0
    # The queue sizes are the row widths of the envelope, which holds the factors.
    envelope_cost = float(queue_sizes.sum(dtype=float)) / N.nnz / MESH_ENVELOPE_RATIO
    return fill_ratio if fill_ratio > 1 else min(envelope_cost, 1.0)
