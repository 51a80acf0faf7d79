"""Part of a made-up example solution: the low end of a graph's spectrum."""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

log = logging.getLogger(__name__)

DENSE_LIMIT = 256
SHIFT = -1e-2
TOLERANCE = 1e-8  # machine precision can stall on a repeated eigenvalue


@dataclass(frozen=True)
class Spectrum:
    values: np.ndarray
    vectors: np.ndarray

    def ascending(self) -> Spectrum:
        order = np.argsort(self.values)
        return Spectrum(self.values[order], self.vectors[:, order])


def adjacency_matrix(edges: np.ndarray, size: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(edges.shape[1]), tuple(edges)), shape=(size, size))


def inverse_sqrt(degrees: np.ndarray) -> np.ndarray:
    return np.divide(1.0, np.sqrt(degrees), out=np.zeros_like(degrees), where=degrees > 0)


def normalised_laplacian(adjacency: sparse.csr_matrix) -> sparse.csc_matrix:
    scale = sparse.diags(inverse_sqrt(np.asarray(adjacency.sum(axis=1)).ravel()))
    return (sparse.identity(adjacency.shape[0]) - scale @ adjacency @ scale).tocsc()


def solve(matrix: sparse.csc_matrix, count: int) -> Spectrum:
    """At least the count lowest eigenpairs, in any order."""
    if matrix.shape[0] <= max(DENSE_LIMIT, count + 1):
        log.debug("dense solver on %d nodes", matrix.shape[0])
        return Spectrum(*np.linalg.eigh(matrix.toarray()))
    log.debug("shift-invert on %d nodes", matrix.shape[0])
    return Spectrum(*eigsh(matrix, k=count, sigma=SHIFT, tol=TOLERANCE))


def positional_encodings(edges: np.ndarray, size: int, k: int) -> np.ndarray:
    laplacian = normalised_laplacian(adjacency_matrix(edges, size))
    spectrum = solve(laplacian, k + 1).ascending()
    return spectrum.vectors[:, 1 : k + 1].astype(np.float32)
