"""Graphs with known or difficult spectra, for the eigensolver's tests."""

from functools import reduce

import numpy as np
import scipy.sparse as sp

from grader.spectral.graphs import generate_block_model, generate_mesh, generate_power_law_graph
from grader.spectral.laplacian import build_adjacency_matrix

GENERATORS = [generate_mesh, generate_block_model, generate_power_law_graph]


def generate_adjacency(generator, n, seed=0):
    return build_adjacency_matrix(generator(n, np.random.default_rng(seed)), n)


def build_tree(parents):
    n = len(parents) + 1
    upper = sp.csr_matrix((np.ones(n - 1), (parents, np.arange(1, n))), shape=(n, n))
    return upper + upper.T


def build_path(n):
    return build_tree(np.arange(n - 1))


def build_star(n):
    return build_tree(np.zeros(n - 1, dtype=int))


def build_cycle(n):
    return sp.diags([1.0] * 4, [1, -1, n - 1, 1 - n], shape=(n, n), format="csr")


def build_clique(n):
    return sp.csr_matrix(1 - np.eye(n))


def build_edgeless(n):
    return sp.csr_matrix((n, n))


def build_product(*factors):
    return reduce(sp.kronsum, factors).tocsr()


def build_union(*parts):
    return sp.block_diag(parts, format="csr")


def attach_to_hub(part, copy_count, weight=1.0):
    """Return a connected graph in which most eigenvalues have multiplicity copy_count - 1."""
    A = build_union(build_edgeless(1), *[part] * copy_count).tolil()
    attachment_nodes = 1 + part.shape[0] * np.arange(copy_count)
    A[0, attachment_nodes] = A[attachment_nodes, 0] = weight
    return A.tocsr()


def build_barbell(clique_size, path_length):
    A = build_union(build_clique(clique_size), build_path(path_length), build_clique(clique_size)).tolil()
    for node in (clique_size, clique_size + path_length):
        A[node - 1, node] = A[node, node - 1] = 1
    return A.tocsr()


def shuffle_nodes(A, rng):
    order = rng.permutation(A.shape[0])
    return A[order][:, order]


def add_random_weights(A, rng):
    upper = sp.triu(A, format="csr")
    upper.data = rng.lognormal(0, 2, upper.nnz)
    return upper + upper.T


# Most are large enough for the iterative solver.
GRAPHS = {
    "mesh": lambda: generate_adjacency(generate_mesh, 500),
    "block model": lambda: generate_adjacency(generate_block_model, 500),
    "power law": lambda: generate_adjacency(generate_power_law_graph, 500),
    "weighted": lambda: add_random_weights(generate_adjacency(generate_mesh, 400), np.random.default_rng(0)),
    "self-loops": lambda: build_union(
        generate_adjacency(generate_mesh, 400) + sp.identity(400), sp.identity(1)
    ),
    "path": lambda: build_path(400),
    "cycle": lambda: build_cycle(400),
    "square grid": lambda: build_product(build_path(21), build_path(21)),
    "torus": lambda: build_product(build_cycle(21), build_cycle(21)),
    "3-D torus": lambda: build_product(*[build_cycle(8)] * 3),
    "hypercube": lambda: build_product(*[build_path(2)] * 9),
    "star": lambda: build_star(400),
    "clique": lambda: build_clique(350),
    "barbell": lambda: build_barbell(100, 150),
    "binary tree": lambda: build_tree(np.arange(510) // 2),
    "copies around a hub": lambda: attach_to_hub(generate_adjacency(generate_power_law_graph, 60), 7),
    "nearly disconnected": lambda: attach_to_hub(generate_adjacency(generate_mesh, 25), 20, weight=1e-9),
    "identical components": lambda: build_union(*[generate_adjacency(generate_mesh, 350)] * 2),
    "many components": lambda: build_union(
        *[build_path(3)] * 20, generate_adjacency(generate_block_model, 400), build_edgeless(5)
    ),
    "isolated nodes in the answer": lambda: build_union(
        build_edgeless(9), build_clique(40), build_edgeless(9)
    ),
    "no edges": lambda: build_edgeless(50),
}
