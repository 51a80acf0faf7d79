"""Part 3: whether the solver scales. Every timed output is verified."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

from grader.api import (
    Crashed,
    CrashKind,
    Fault,
    Finding,
    InconclusiveError,
    JobOptions,
    Note,
    Session,
    StatementLocation,
    Student,
    Summary,
    Timing,
    check,
    find_cause,
    get_elapsed_seconds,
    renumber,
    time_against_baseline,
)
from grader.spectral.compare import compute_rayleigh_quotients
from grader.spectral.graphs import generate_mesh
from grader.spectral.solver import compute_lowest_eigenpairs

from ..probes import Encoding, compute_encodings, run_baseline_solver
from .diagnosis import MAX_RESIDUAL
from .encodings import (
    REQUIRED_NAMES,
    SpeedSettings,
    attribute_to_earlier_faults,
    find_dense_matrix,
    find_faults,
    find_hidden_failure,
    may_use_gpu,
)
from .spectra import GraphCase

EARLIER_CHECK_IDS = ("pe.toy", "pe.graphs", "pe.cora")
WARM_UP_NODE_COUNT = 300
MEMORY_BYTES = 2**30  # less than the mesh's dense Laplacian takes
BASELINE_TIMEOUT_SECONDS = 300
STAND_IN_NOTE = Note("Your CuPy code ran on the CPU, on a stand-in built from NumPy and SciPy.")


@check("eigsh.speed", consults=EARLIER_CHECK_IDS)
def check_speed(student: Student) -> Iterator[Finding]:
    """The encodings of a large graph are right, and come within a generous multiple of eigsh's time."""
    session, speed = student.session, student.spec.get_table("speed", SpeedSettings)
    if cause := find_cause(student, EARLIER_CHECK_IDS, lambda fault: fault.blocks):
        raise cause.fault
    comparison = yield from time_against_baseline(
        student,
        _time_student,
        time_baseline,
        multiple=speed.multiple,
        repeats=speed.repeats,
        may_use_gpu=may_use_gpu,
    )
    timing = comparison.timings[-1]
    device = session.gpu if timing.used_gpu else "the CPU"
    yield Summary(f"Timed on {device}, on a mesh of {speed.nodes:,} nodes with k = {speed.k}.")
    yield from timing.notes
    yield from attribute_to_earlier_faults(student, EARLIER_CHECK_IDS, timing.faults)
    if timing.seconds:
        yield comparison.create_metric("eigsh")
        yield comparison.create_picture({"What is possible, CPU": session.once(time_own_solver, session)})


def time_own_solver(session: Session) -> float:
    case, start_time = session.once(_renumber_mesh, session, 0), time.thread_time()
    compute_lowest_eigenpairs(case.A, case.k + 1)
    return time.thread_time() - start_time


def _time_student(student: Student, options: JobOptions) -> Timing:
    """Time one repetition, in a new worker and on a new permutation of the mesh's nodes."""
    case = student.session.once(_renumber_mesh, student.session, options.attempt)
    options = dataclasses.replace(options, extra_memory_bytes=MEMORY_BYTES * (8 if options.gpu else 1))
    warm_up = compute_encodings([_get_warm_up_mesh(student.session, options.gpu).to_probe_case()])
    future = student.submit(
        compute_encodings([case.to_probe_case()]),
        REQUIRED_NAMES,
        dataclasses.replace(options, warm_up=warm_up),
    )
    try:
        (encoding,) = future.result()
    except Crashed as error:
        if error.crash.kind == CrashKind.TIMEOUT:
            return _describe_timeout(student, case, error.crash.at)
        return Timing(0, find_faults(case, Encoding(error.crash)))
    seconds = get_elapsed_seconds(future, options.gpu)
    if options.gpu and seconds > (options.timeout_seconds or 0):  # its worker had extra time, for compiling
        return _describe_timeout(student, case, encoding.returned_at)
    faults = find_faults(case, encoding)
    if options.attempt == 0 and not faults:  # a large graph may take a branch that no small one does
        call = compute_encodings([case.to_probe_case(inject_failure=True)])
        with contextlib.suppress(Crashed):
            faults = find_hidden_failure(
                case, *student.run(call, REQUIRED_NAMES, dataclasses.replace(options, attempt=None))
            )
    return Timing(
        0 if encoding.crash else seconds, faults, [STAND_IN_NOTE] * encoding.used_stand_in, encoding.used_gpu
    )


def _describe_timeout(student: Student, case: GraphCase, location: StatementLocation) -> Timing:
    seen = f"On {case.name}, it was stopped at the limit, long after a plain eigsh had finished."
    return Timing(0, [find_dense_matrix(student) or Fault(seen, location, "The solver does not scale")])


def time_baseline(session: Session, gpu: bool) -> tuple[str, float]:
    case = session.once(_renumber_mesh, session, 0)
    call, warm_up = (
        run_baseline_solver((graph.L.data, graph.L.indices, graph.L.indptr), graph.k + 1)
        for graph in (case, _get_warm_up_mesh(session, gpu))
    )
    future = session.submit(call, options=JobOptions(BASELINE_TIMEOUT_SECONDS, gpu=gpu, warm_up=warm_up))
    try:
        residual = compute_rayleigh_quotients(case.L, future.result())[1].max()
    except Fault as fault:
        raise InconclusiveError(f"The grader's own eigsh call failed: {fault.seen}") from fault
    if not residual <= MAX_RESIDUAL:
        raise InconclusiveError("The grader's own eigsh call gave wrong eigenvectors.")
    return "Plain CuPy eigsh, GPU" if gpu else "Plain SciPy eigsh, CPU", get_elapsed_seconds(future, gpu)


def _draw_mesh(session: Session, node_count: int) -> GraphCase:
    rng, k = session.rng("mesh", node_count), session.spec.get_table("speed", SpeedSettings).k
    x = rng.random((node_count, 3), "float32")
    return GraphCase(f"a mesh of {node_count:,} nodes", x, generate_mesh(node_count, rng), k, exact=False)


def _get_warm_up_mesh(session: Session, gpu: bool) -> GraphCase:
    """Return a mesh other than the timed one. CuPy compiles kernels by size, which must not be timed."""
    node_count = session.spec.get_table("speed", SpeedSettings).nodes - 1 if gpu else WARM_UP_NODE_COUNT
    return session.once(_draw_mesh, session, node_count)


def _renumber_mesh(session: Session, repeat: object) -> GraphCase:
    original = session.once(_draw_mesh, session, session.spec.get_table("speed", SpeedSettings).nodes)
    order = session.rng("mesh order", repeat).permutation(original.node_count)
    case = GraphCase(original.name, original.x, renumber(original.edge_index, order), original.k, exact=False)
    values, vectors = original.spectrum
    case.spectrum = values, vectors[order]
    return case
