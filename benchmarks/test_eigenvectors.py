"""Times 17 eigenvectors by each solver, on one CPU thread or on the GPU, and verifies every output."""

import functools
import sys
import time

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import eigsh, lobpcg
from threadpoolctl import threadpool_limits
from torch_geometric.data import Data
from torch_geometric.transforms import AddLaplacianEigenvectorPE

from benchmarks.held_out_graphs import generate_delaunay_graph, generate_small_world_graph
from grader.core.options import Options
from grader.judge.checks.lab_loader import load_lab
from grader.judge.datasets.planetoid import read_planetoid
from grader.judge.engine.session import Session
from grader.judge.engine.student import Student
from grader.judge.execution.devices import find_gpu
from grader.labs.gnn.checks.encodings import REQUIRED_NAMES, may_use_gpu
from grader.labs.gnn.checks.spectra import GraphCase, get_added_columns
from grader.labs.gnn.probes import compute_encodings
from grader.protocol import codec
from grader.protocol.probes import JobOptions
from grader.spectral import graphs
from grader.spectral.compare import compute_rayleigh_quotients, is_linearly_independent
from grader.spectral.solver import compute_lowest_eigenpairs
from grader.submission.discovery import find_students
from grader.submission.submission import read_submission
from tests.mutants import SOLUTIONS

K = 16
RESIDUAL = 1e-8
GPU = find_gpu("auto")
GRAPH_SEED = 4051
HELD_OUT_FAMILIES = {"Delaunay": generate_delaunay_graph, "small world": generate_small_world_graph}
PLANAR_FAMILIES = ("mesh", "Delaunay")
FAMILIES = {
    "mesh": graphs.generate_mesh,
    "block model": graphs.generate_block_model,
    "power law": graphs.generate_power_law_graph,
    **HELD_OUT_FAMILIES,
}
SIZES = (1_000, 3_000, 10_000, 30_000, 100_000, 1_000_000)
GRAPHS = [
    ("Cora", 2708),
    ("CiteSeer", 3327),
    *((family, node_count) for family in FAMILIES for node_count in SIZES),
]
GPU_SOLVERS = ["CuPy", "ours on the GPU"]
CPU_PEERS = ["SciPy", "SciPy, shift-invert", "LOBPCG with PyAMG"]
SOLVERS = [*CPU_PEERS, "ours", *(GPU_SOLVERS if GPU else []), "PyG", "reference", "student"]
BASELINES = {"ours": CPU_PEERS, "ours on the GPU": ["CuPy"]}  # a ratio is against the fastest
# Without small separators, shift-invert's factors and PyAMG's hierarchy are dense.
MAX_DENSE_FACTOR_NODES = 3_400
FACTORING_PEERS = ("SciPy, shift-invert", "LOBPCG with PyAMG")
MAX_CPU_NODES = 100_000


class ManualTimer:
    """A timer that advances only by the measured seconds, which exclude a worker's start-up."""

    __name__ = "measured seconds"

    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds


timer = ManualTimer()


@functools.lru_cache(maxsize=1)
def build_case(family, node_count, data_directory):
    rng = np.random.default_rng([GRAPH_SEED, node_count])
    edge_index = (
        FAMILIES[family](node_count, rng)
        if family in FAMILIES
        else read_planetoid(data_directory, family).edge_index
    )
    case = GraphCase(family, np.ones((node_count, 1), np.float32), edge_index, K, exact=False)
    if GPU and node_count >= MAX_CPU_NODES:
        case.spectrum = compute_lowest_eigenpairs(case.A, 2 * K + 3, tol=1e-7, device="cuda")
    return case


@pytest.fixture(scope="module")
def students(request):
    """Lab code is timed as the grader times it: confined, by the judge's clock."""
    lab, submission_path = load_lab("gnn"), request.config.getoption("submission")
    paths = {"reference": SOLUTIONS["reference"]} | ({"student": submission_path} if submission_path else {})
    options = Options(paths=tuple(paths.values()), practice=True, cache=False, jobs=1)
    with Session(lab.spec, options) as session:
        entries = {
            name: find_students([path], options.output_directory, lab.spec.interface)[0][0]
            for name, path in paths.items()
        }
        yield {
            name: Student(read_submission(entry, lab.spec.interface), session)
            for name, entry in entries.items()
        }


def time_student(student, case):
    gpu = may_use_gpu(student)  # CuPy compiles some kernels for each size, so it warms up at full size
    warm_up_case = (
        case if gpu else GraphCase("", case.x[:300], graphs.generate_mesh(300, np.random.default_rng(0)), K)
    )
    options = JobOptions(1800, 2**33, gpu=gpu, warm_up=compute_encodings([warm_up_case.to_probe_case()]))
    call = student.submit(compute_encodings([case.to_probe_case()]), REQUIRED_NAMES, options)
    (record,), job_result = call.result(), call.job_result.result()
    assert not record.crash, record.crash
    return get_added_columns(case, record), job_result.wall_seconds if gpu else max(
        job_result.busy_seconds, 0.01
    )


def time_library(solver, case):
    highest_eigenvalue = case.spectrum[0][K] if case.spectrum[0][K] > 1e-7 else case.spectrum[0][-1]
    clock = time.perf_counter if solver in GPU_SOLVERS else time.process_time
    start_time = clock()
    if solver == "SciPy":  # ARPACK's tolerance is relative to the eigenvalue
        vectors = eigsh(
            case.L,
            K + 1,
            which="SA",
            tol=RESIDUAL / highest_eigenvalue,
            v0=np.cos(np.arange(case.node_count)),
        )[1]
    elif solver == "SciPy, shift-invert":
        vectors = eigsh(case.L, K + 1, sigma=-1e-6, tol=RESIDUAL, v0=np.cos(np.arange(case.node_count)))[1]
    elif solver == "LOBPCG with PyAMG":
        import pyamg

        shifted = case.L + 1e-5 * sp.identity(case.node_count, format="csr")
        null_vector = np.sqrt(case.A @ np.ones((case.node_count, 1)))
        preconditioner = pyamg.smoothed_aggregation_solver(shifted, null_vector).aspreconditioner()
        start = np.random.default_rng(0).standard_normal((case.node_count, K + 1))
        vectors = lobpcg(case.L, start, M=preconditioner, tol=RESIDUAL, maxiter=1000, largest=False)[1]
    elif solver == "CuPy":
        from cupyx.scipy import sparse
        from cupyx.scipy.sparse import linalg

        vectors = linalg.eigsh(sparse.csr_matrix(case.L), K + 1, which="SA", tol=RESIDUAL)[1].get()
    elif solver == "PyG":
        graph = Data(edge_index=torch.tensor(case.edge_index), num_nodes=case.node_count)
        vectors = AddLaplacianEigenvectorPE(K, "pe", is_undirected=True)(graph).pe.double().numpy()
    else:
        vectors = compute_lowest_eigenpairs(
            case.A, K + 1, tol=RESIDUAL, device="cpu" if solver == "ours" else "cuda"
        )[1]
    return vectors, clock() - start_time


@pytest.mark.benchmark(timer=timer)
@pytest.mark.parametrize(
    ("family", "node_count", "solver"), [(*graph, solver) for graph in GRAPHS for solver in SOLVERS]
)
def test_eigenvectors(benchmark, request, monkeypatch, family, node_count, solver):
    students = request.getfixturevalue("students") if solver in ("reference", "student") else {}
    monkeypatch.setattr(codec, "MAX_REPLY_BYTES", 2**28)  # a million nodes' encodings
    on_gpu = may_use_gpu(students[solver]) if solver in students else solver in GPU_SOLVERS
    if node_count > (request.config.getoption("largest") or sys.maxsize) or (
        node_count > MAX_CPU_NODES and not on_gpu
    ):
        pytest.skip("too large")
    if on_gpu and family in HELD_OUT_FAMILIES:
        pytest.skip("the GPU run has a time limit")
    if family not in PLANAR_FAMILIES and solver in FACTORING_PEERS and node_count > MAX_DENSE_FACTOR_NODES:
        pytest.skip("far slower than SciPy's plain mode")
    if solver == "student" and solver not in students:
        pytest.skip("no --submission")
    case = build_case(
        family, node_count, None if family in FAMILIES else request.getfixturevalue("real_data")
    )
    benchmark.group = f"{family}, {node_count:,} nodes"

    def solve_and_verify():
        vectors, seconds = (
            time_student(students[solver], case) if solver in students else time_library(solver, case)
        )
        timer.seconds += seconds
        values, residual_norms = compute_rayleigh_quotients(case.L, vectors)
        assert (
            is_linearly_independent(vectors)
            and residual_norms.max() < 1e-3
            and values.max() < 1.05 * case.spectrum[0][-1] + 1e-5
        )
        missed_count = int((values > case.spectrum[0][K] * 1.001 + 1e-6).sum())
        assert not (missed_count and solver in BASELINES)
        benchmark.extra_info.update(
            family=family, nodes=node_count, solver=solver, residual=residual_norms.max(), missed=missed_count
        )

    with threadpool_limits(1):
        rounds = 3 if node_count <= (MAX_CPU_NODES if solver in GPU_SOLVERS else 10_000) else 1
        warms_up = solver not in students and (on_gpu or rounds > 1)
        benchmark.pedantic(solve_and_verify, rounds=rounds, warmup_rounds=int(warms_up))
    benchmark.extra_info["baselines"] = BASELINES.get(solver, [])
