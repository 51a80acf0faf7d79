"""Which graphs are factored."""

import numpy as np
import pytest

from grader.spectral.filter_selection import open_fastest_filter
from grader.spectral.graphs import generate_block_model, generate_mesh, generate_power_law_graph
from grader.spectral.laplacian import normalize_adjacency
from grader.spectral.shift_invert import ShiftInvertFilter
from tests.unit.spectral.graph_builders import (
    GRAPHS,
    add_random_weights,
    build_barbell,
    build_path,
    build_product,
    build_star,
    generate_adjacency,
)

FACTORED_GRAPHS = {
    "large mesh": lambda: generate_adjacency(generate_mesh, 20_000),
    "ill-conditioned mesh": lambda: add_random_weights(
        generate_adjacency(generate_mesh, 3000), np.random.default_rng(0)
    ).power(3),
    "narrow grid": lambda: build_product(build_path(4), build_path(200)),
    "barbell": lambda: build_barbell(100, 500),
    "binary tree": GRAPHS["binary tree"],
}
UNFACTORED_GRAPHS = {
    "small mesh": GRAPHS["mesh"],
    "star": lambda: build_star(5000),
    "3-D grid": lambda: build_product(*[build_path(20)] * 3),
    "block model": lambda: generate_adjacency(generate_block_model, 20_000),
    "power law": lambda: generate_adjacency(generate_power_law_graph, 20_000),
}


@pytest.mark.parametrize("name", FACTORED_GRAPHS | UNFACTORED_GRAPHS)
def test_factoring_needs_small_separators_and_low_eigenvalues(name):
    N = normalize_adjacency((FACTORED_GRAPHS | UNFACTORED_GRAPHS)[name]())
    with open_fastest_filter(N, 17, 1e-8, np.random.default_rng(0)) as (filter, order):
        assert isinstance(filter, ShiftInvertFilter) == (name in FACTORED_GRAPHS)
        assert np.array_equal(np.sort(order), np.arange(N.shape[0]))
