"""The normalized Laplacian of an undirected graph."""

from __future__ import annotations

import numpy as np
import scipy

from grader.spectral.backend import Array, Backend, Matrix, get_backend


def build_adjacency_matrix(edge_index: np.ndarray, num_nodes: int) -> scipy.sparse.csr_matrix:
    """Return A for a [2, edges] edge_index that lists each edge in both directions."""
    ones = np.ones(edge_index.shape[1])
    return scipy.sparse.csr_matrix((ones, (edge_index[0], edge_index[1])), shape=(num_nodes, num_nodes))


def compute_degrees(A: Matrix, device: str = "cpu") -> Array:
    return A @ get_backend(device).xp.ones(A.shape[1])


def normalize_adjacency(A: Matrix, device: str = "cpu") -> Matrix:
    """Return D^-1/2 A D^-1/2, with a row of zeros for an isolated node."""
    A, degree, backend = A.tocsr(), compute_degrees(A, device), get_backend(device)
    scale = backend.xp.where(degree > 0, degree, 1.0) ** -0.5
    # CuPy cannot repeat by counts that are on the device.
    row_scales = scale[A.tocoo(copy=False).row] if device != "cpu" else np.repeat(scale, np.diff(A.indptr))
    entries = row_scales * A.data * scale.take(A.indices)
    return backend.sparse.csr_matrix((entries, A.indices.copy(), A.indptr.copy()), shape=A.shape)


def build_laplacian(A: Matrix, device: str = "cpu") -> Matrix:
    """Return L = I - D^-1/2 A D^-1/2. As in PyG, an isolated node has a diagonal of 1."""
    return subtract_from_identity(normalize_adjacency(A, device), get_backend(device))


def subtract_from_identity(N: Matrix, backend: Backend) -> Matrix:
    return backend.sparse.identity(N.shape[0], format="csr") - N
