"""Lanczos iteration under each filter, on seeded graphs with repeated eigenvalues."""

import math

import numpy as np
import pytest

from grader.spectral import filter_selection, lanczos
from grader.spectral.graphs import generate_mesh, generate_power_law_graph
from tests.unit.spectral.assertions import assert_lowest_eigenpairs
from tests.unit.spectral.graph_builders import (
    GRAPHS,
    attach_to_hub,
    build_barbell,
    build_cycle,
    build_path,
    build_product,
    build_star,
    build_union,
    generate_adjacency,
    shuffle_nodes,
)

# Each maps a size from 16 to 21 to a graph that is too large for the dense solver.
SYMMETRIC_FAMILIES = {
    "grid": lambda size: build_product(build_path(size), build_path(size)),
    "torus": lambda size: build_product(build_cycle(size), build_cycle(size)),
    "cycle": lambda size: build_cycle(17 * size),
    "star": lambda size: build_star(17 * size),
    "star of paths": lambda size: attach_to_hub(build_path(size), size),
    "hypercube": lambda size: build_product(*[build_path(2)] * (8 + size % 2)),
    "barbell": lambda size: build_barbell(6 * size, 4 * size),
    "copies around a hub": lambda size: attach_to_hub(
        generate_adjacency(generate_power_law_graph, 4 * size, size), 4
    ),
    "weakly joined copies": lambda size: attach_to_hub(
        generate_adjacency(generate_mesh, 3 * size, size), 6, weight=1e-7
    ),
    "many components": lambda size: build_union(
        *[build_product(build_cycle(size), build_cycle(16))] * 2, build_star(size), build_path(3)
    ),
}


@pytest.fixture(params=["inverse", "polynomial"], autouse=True)
def force_filter(request, monkeypatch):
    factor_cost = 0 if request.param == "inverse" else math.inf
    monkeypatch.setattr(filter_selection, "_estimate_factor_cost", lambda *_: factor_cost)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", SYMMETRIC_FAMILIES)
def test_every_copy_of_a_repeated_eigenvalue_is_found(family, seed):
    rng = np.random.default_rng([seed, len(family)])
    A = shuffle_nodes(SYMMETRIC_FAMILIES[family](int(rng.integers(16, 22))), rng)
    assert_lowest_eigenpairs(A, int(rng.integers(3, 25)), tol=10.0 ** -rng.integers(5, 12), seed=seed)


@pytest.mark.parametrize("name", ["torus", "power law"])
def test_restarts_preserve_the_eigenpairs(name, monkeypatch):
    monkeypatch.setattr(lanczos, "get_basis_size", lambda k: 2 * k + 4)
    assert_lowest_eigenpairs(GRAPHS[name](), 9)
