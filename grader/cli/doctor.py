"""Diagnoses this machine. A real worker tests the confinement, on targets that the self-test creates."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from grader.cli.lab_options import (
    get_data_directories,
    load_selected_lab,
)
from grader.core.concurrency import CancellationToken
from grader.core.confinement_support import get_confinement_error, has_landlock
from grader.core.errors import GraderError
from grader.core.files import get_cache_directory
from grader.core.options import count_available_cores
from grader.core.versions import get_versions
from grader.judge.datasets import sources
from grader.judge.datasets.catalog import CATALOG
from grader.judge.engine.lab import Lab
from grader.judge.execution.devices import find_gpu
from grader.judge.execution.local_executor import LocalExecutor
from grader.protocol.messages import Crash
from grader.reporting import terminal


def run_doctor(arguments: Namespace) -> int:
    terminal.print_table(run_diagnostics(load_selected_lab(arguments), get_data_directories(arguments)))
    return 0


def run_diagnostics(lab: Lab, data_directories: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    confinement_error = get_confinement_error()
    if confinement_error:
        yield "Confinement", f"none: {confinement_error}"
    else:
        yield "Confinement", f"{'Landlock' if has_landlock() else 'chroot, an unprivileged user'} and seccomp"
    yield from _run_self_test(lab, confined=confinement_error is None, gpu=False)
    try:
        yield "GPU", str(find_gpu("cuda"))
    except GraderError as error:
        yield "GPU", "none. " + str(error).partition(": ")[2]
    else:
        yield from _run_self_test(lab, confined=confinement_error is None, gpu=True)
    for dataset in CATALOG:
        yield dataset, _describe_dataset_location(dataset, data_directories)
    yield "Cores", str(count_available_cores())
    yield "Cache", str(get_cache_directory())
    yield from get_versions().items()


def _run_self_test(lab: Lab, confined: bool, gpu: bool) -> Iterator[tuple[str, str]]:
    executor = LocalExecutor(lab.spec.directory, [], confined, CancellationToken())
    try:
        result = executor.run_self_test(gpu)
    except GraderError as error:
        yield "Worker", str(error)
        return
    finally:
        executor.close()
    if isinstance(result, Crash):
        yield "Worker", f"it failed: {result.label}: {result.text}"
        return
    for action, allowed in result.allowed_actions.items():
        yield f"  {action}", "ALLOWED" if allowed else "refused"
    yield "  training", f"the loss went from {result.losses[0]:.2f} to {result.losses[-1]:.2f}"


def _describe_dataset_location(dataset: str, directories: tuple[Path, ...]) -> str:
    root = sources.find_dataset(dataset, directories)
    return f"intact in {root}" if root else "not here yet, or damaged. It is downloaded when it is needed."
