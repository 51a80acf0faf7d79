"""The eigensolver against LAPACK, and the graph generators."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from grader.judge.datasets.planetoid import read_planetoid
from grader.spectral import backend, lanczos, solver
from grader.spectral.graphs import generate_block_model, generate_mesh, generate_power_law_graph
from grader.spectral.laplacian import build_adjacency_matrix, build_laplacian
from grader.spectral.solver import NotConvergedError, compute_lowest_eigenpairs
from grader.worker.shims import cupy_arrays, cupy_modules
from tests.unit.spectral.assertions import assert_lowest_eigenpairs
from tests.unit.spectral.graph_builders import (
    GENERATORS,
    GRAPHS,
    attach_to_hub,
    build_edgeless,
    build_path,
    build_star,
    build_union,
    generate_adjacency,
    shuffle_nodes,
)


@pytest.mark.parametrize("name", GRAPHS)
def test_eigenpairs_match_a_dense_solver(name):
    A = GRAPHS[name]()
    expected_values = np.linalg.eigvalsh(build_laplacian(A).toarray())
    for k, tol in [(1, 1e-8), (2, 1e-8), (4, 1e-8), (9, 1e-12), (17, 1e-8), (17, 1e-5), (33, 1e-8)]:
        assert_lowest_eigenpairs(A, k, tol=tol, expected_values=expected_values, seed=k)


@pytest.mark.parametrize("name", GRAPHS)
def test_subspace_iteration_matches_a_dense_solver(name, monkeypatch):
    block_backend = dataclasses.replace(backend.get_backend("cpu"), is_device=True)
    monkeypatch.setattr(solver, "get_backend", lambda _: block_backend)
    A = GRAPHS[name]()
    expected_values = np.linalg.eigvalsh(build_laplacian(A).toarray())
    for k, tol in [(2, 1e-8), (9, 1e-12), (17, 1e-8)]:
        assert_lowest_eigenpairs(A, k, tol=tol, expected_values=expected_values, seed=k)


@pytest.mark.parametrize("generator", GENERATORS)
def test_the_device_is_read_at_most_25_times(generator, monkeypatch):
    """The stand-in for CuPy refuses implicit transfers, and every explicit one is counted."""
    with mock.patch.dict(sys.modules):
        cupy_modules.install()
        cupy, sparse = sys.modules["cupy"], sys.modules["cupyx.scipy.sparse"]
    read, advance = mock.Mock(wraps=cupy.asnumpy), mock.Mock(wraps=backend.advance_recurrence)
    for name in ("__float__", "__bool__", "__int__", "__index__", "get", "item", "tolist"):
        monkeypatch.setattr(cupy_arrays.Array, name, lambda _, name=name: pytest.fail(name), raising=False)
    device_backend = backend.Backend(cupy, sparse, read, advance, max_dense_nodes=0, is_device=True)
    A = generate_adjacency(generator, 3000)
    expected_values = compute_lowest_eigenpairs(A, 17)[0]
    for module in ("solver", "laplacian"):
        monkeypatch.setattr(f"grader.spectral.{module}.get_backend", lambda _: device_backend)
    values, _ = compute_lowest_eigenpairs(A, 17, device="cuda")
    np.testing.assert_allclose(values, expected_values, rtol=0, atol=1e-10)
    assert read.call_count <= 25 < advance.call_count / 4


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_unions_of_random_parts(seed):
    rng = np.random.default_rng(seed)
    part = generate_adjacency(GENERATORS[seed % 3], int(rng.integers(60, 100)), seed)
    hub = attach_to_hub(part, int(rng.integers(2, 8)))
    A = build_union(hub, part, build_star(int(rng.integers(2, 30))), build_edgeless(2))
    assert_lowest_eigenpairs(shuffle_nodes(A, rng), int(rng.integers(1, 30)), seed=seed)


@pytest.mark.parametrize("n", range(1, 8))
def test_tiny_graphs_for_every_k(n):
    rng = np.random.default_rng(n)
    for density in (0.2, 0.5, 1.0):
        upper = np.triu(rng.random((n, n)) < density, 1)
        for k in range(1, n + 1):
            assert_lowest_eigenpairs(sp.csr_matrix(upper | upper.T, dtype=float), k)


def test_python_exits_cleanly_while_a_daemon_thread_solves():
    script = """
import threading, numpy as np
from grader.spectral import graphs, laplacian, shift_invert, solver
A = laplacian.build_adjacency_matrix(graphs.generate_mesh(30000, np.random.default_rng(0)), 30000)
has_factors, solve = threading.Event(), shift_invert.ShiftInvertFilter.__call__
shift_invert.ShiftInvertFilter.__call__ = lambda *arguments: has_factors.set() or solve(*arguments)
threading.Thread(target=solver.compute_lowest_eigenpairs, args=(A, 17), daemon=True).start()
assert has_factors.wait(timeout=60)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_explicit_zero_is_not_an_edge():
    A = build_path(6)
    A[2, 3] = A[3, 2] = 0
    assert np.sum(assert_lowest_eigenpairs(A, 3) == 0) == 2


def test_seeded_result_is_deterministic_and_the_input_is_unmodified():
    A = GRAPHS["torus"]()
    first, second = (compute_lowest_eigenpairs(A, 9, seed=5) for _ in range(2))
    assert all(map(np.array_equal, first, second))
    assert (GRAPHS["torus"]() != A).nnz == 0


@pytest.mark.parametrize("n", [50, 500])
def test_unreachable_tolerance_raises(n):
    with pytest.raises(NotConvergedError):
        compute_lowest_eigenpairs(generate_adjacency(generate_mesh, n), 5, tol=1e-18)


def test_exceeding_max_steps_raises(monkeypatch):
    monkeypatch.setattr(lanczos, "MAX_STEPS", 10)
    with pytest.raises(NotConvergedError, match="10 steps"):
        compute_lowest_eigenpairs(build_path(2000), 5)


@pytest.mark.parametrize(
    ("A", "options", "reason"),
    [
        (build_path(4), {"k": 0}, "k must"),
        (build_path(4), {"k": 5}, "k must"),
        (build_path(4), {"k": 1, "tol": 0}, "tolerance"),
        (build_path(4), {"k": 1, "device": "tpu"}, "device"),
        (build_path(4)[:3], {"k": 1}, "square"),
        (sp.triu(build_path(4), format="csr"), {"k": 1}, "symmetric"),
        (-build_path(4), {"k": 1}, "negative"),
        (build_path(4) * np.nan, {"k": 1}, "finite"),
    ],
)
def test_invalid_input_is_rejected(A, options, reason):
    with pytest.raises(ValueError, match=reason):
        compute_lowest_eigenpairs(A, **options)


@pytest.mark.real_data
@pytest.mark.skipif("GRADER_DATA" not in os.environ, reason="GRADER_DATA is not set")
def test_cora_has_78_zero_eigenvalues():
    cora = read_planetoid(Path(os.environ["GRADER_DATA"]), "Cora")
    values = assert_lowest_eigenpairs(build_adjacency_matrix(cora.edge_index, cora.num_nodes), 101)
    assert np.sum(values < 1e-8) == 78


@pytest.mark.cuda
@pytest.mark.parametrize("name", GRAPHS)
def test_gpu_eigenpairs_match_a_dense_solver(name, monkeypatch):
    cupy = pytest.importorskip("cupy", exc_type=ImportError)
    if not cupy.is_available():
        pytest.skip("CuPy finds no GPU")
    assert_lowest_eigenpairs(GRAPHS[name](), 17, device="cuda")
    iterative_backend = dataclasses.replace(solver.get_backend("cuda"), max_dense_nodes=0)
    monkeypatch.setattr(solver, "get_backend", lambda _: iterative_backend)
    assert_lowest_eigenpairs(GRAPHS[name](), 17, device="cuda")


@pytest.mark.parametrize("generator", GENERATORS)
def test_generators_give_simple_undirected_graphs(generator):
    for n in [*range(2, 40), 1001]:
        edge_index = generator(n, np.random.default_rng(n))
        assert edge_index.dtype == np.int64
        assert np.array_equal(np.unique(edge_index), np.arange(n))
        assert np.array_equal(edge_index, generator(n, np.random.default_rng(n)))
        A = build_adjacency_matrix(edge_index, n)
        assert A.max() == 1 and not A.diagonal().any() and (A != A.T).nnz == 0
        assert generator is generate_block_model or connected_components(A)[0] == 1


@pytest.mark.parametrize("n", [30, 101, 500])
def test_mesh_has_distinct_low_eigenvalues_and_is_not_bipartite(n):
    values = np.linalg.eigvalsh(build_laplacian(generate_adjacency(generate_mesh, n)).toarray())
    assert np.diff(values[:18]).min() > 1e-5
    assert values[-1] < 1.99


def test_power_law_graph_has_hubs():
    degree = np.bincount(generate_power_law_graph(10_000, np.random.default_rng(0))[0])
    assert degree.max() > 20 * np.median(degree)
