"""Graph families that the eigensolver was not tuned on, in the format of grader.spectral.graphs."""

import numpy as np
from scipy.spatial import Delaunay
from torch import from_numpy
from torch_geometric.utils import remove_self_loops, to_undirected

NEIGHBORS_PER_SIDE = 3
REWIRING_PROBABILITY = 0.1


def generate_delaunay_graph(node_count, rng):
    """Return the triangulation of uniform points in a square."""
    triangles = Delaunay(rng.random((node_count, 2))).simplices
    return build_edge_index(triangles.ravel(), np.roll(triangles, 1, axis=1).ravel())


def generate_small_world_graph(node_count, rng):
    """Return a Watts-Strogatz graph: a ring lattice in which some edges have a random target."""
    source = np.repeat(np.arange(node_count), NEIGHBORS_PER_SIDE)
    target = (source + np.tile(np.arange(1, NEIGHBORS_PER_SIDE + 1), node_count)) % node_count
    is_rewired = rng.random(len(source)) < REWIRING_PROBABILITY
    return build_edge_index(source, np.where(is_rewired, rng.integers(node_count, size=len(source)), target))


def build_edge_index(source, target):
    edge_index = from_numpy(np.stack([source, target]).astype(np.int64))
    return to_undirected(remove_self_loops(edge_index)[0]).numpy()
