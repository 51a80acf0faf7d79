"""Runs one worker: it confines itself, loads the student's program, runs one probe and replies."""

import contextlib
import gc
import importlib
import os
import pickle
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple

import msgspec

from grader.core.confinement_support import get_confinement_error
from grader.core.lab_modules import import_lab_module
from grader.protocol import codec
from grader.protocol.messages import Job, Message, MessageKind, SandboxConfig
from grader.protocol.probes import IMPLEMENTATIONS
from grader.worker.process import confinement, preloading

VISIBLE_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES", "0")


class LabModules(NamedTuple):
    """The optional modules of a lab that a worker uses."""

    data: ModuleType | None
    worker: ModuleType | None


class JudgeConnection:
    """The worker's end of the pipes to the judge."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self.requests, self.replies = requests, replies

    def exchange(self, kind: MessageKind, body: object = None) -> Any:
        """Send a message, and return the judge's next request."""
        codec.send_frame(self.replies, codec.encode(Message(kind, msgspec.Raw(codec.encode(body)))))
        return pickle.loads(codec.receive_frame(self.requests))


def prepare_imports() -> None:
    """Call this before torch is imported."""
    # CUDA cannot be used in a child forked after it was initialized, so no import may see a GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    gc.disable()


def preload_modules(lab_directory: Path) -> LabModules:
    """Import all that a probe needs, since a confined worker cannot read the grader's files."""
    prepare_imports()
    preloading.import_pyg_without_pandas()
    preloading.patch_ogb_imports()
    importlib.import_module("grader.worker.probes")
    importlib.import_module("grader.worker.scenarios.probes")
    importlib.import_module("grader.worker_api")
    with contextlib.chdir(lab_directory):  # data.py may read the lab's files by relative paths
        lab_modules = LabModules(*(import_lab_module(lab_directory, name) for name in LabModules._fields))
    if lab_modules.data:
        sys.modules["grader.worker.runtime.provided_data"].preload_data_module(lab_modules.data)
    gc.freeze()  # otherwise each worker's first collection would visit, and copy, every page
    gc.enable()
    get_confinement_error()  # imports the confinement libraries
    checkout = os.path.dirname(sys.modules["grader"].__path__[0])
    if os.path.exists(os.path.join(checkout, "pyproject.toml")):
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(checkout)]
    return lab_modules


def main() -> None:
    """The entry point where workers are spawned instead of forked."""
    descriptors = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    serve_job(preload_modules(Path(sys.argv[1])), *descriptors)


def serve_job(lab_modules: LabModules, request_descriptor: int, reply_descriptor: int) -> None:
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for standard_descriptor in (0, 1, 2):
        os.dup2(null_descriptor, standard_descriptor)
    with open(request_descriptor, "rb") as requests, open(reply_descriptor, "wb") as replies:
        judge = JudgeConnection(requests, replies)
        job, sandbox = judge.exchange(MessageKind.READY, sys.path)
        try:
            _enter_sandbox(job, sandbox)
        except Exception:
            judge.exchange(MessageKind.CONFINEMENT_ERROR, traceback.format_exc())
        else:
            _run_job(lab_modules, job, judge)
    os._exit(0)


def _enter_sandbox(job: Job, sandbox: SandboxConfig) -> None:
    os.chdir((sandbox.jail_directory or "") + sandbox.scratch_directory)
    os.environ.update(HOME=sandbox.scratch_directory, TMPDIR=sandbox.scratch_directory)
    tempfile.tempdir = sandbox.scratch_directory
    if job.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = VISIBLE_GPUS
    if sys.platform == "linux":
        confinement.limit_resources(sandbox, job.extra_memory_bytes, job.gpu)
    if sandbox.confined:
        confinement.confine_process(sandbox, job.gpu)


def _run_job(lab_modules: LabModules, job: Job, judge: JudgeConnection) -> None:
    # These import torch, which must wait until preload_modules has hidden the GPUs.
    from grader.worker.runtime.context import ProbeContext
    from grader.worker.runtime.provided_data import install_data_module

    context = ProbeContext(job, lambda name: judge.exchange(MessageKind.FETCH, name))
    judge.exchange(MessageKind.READY)
    try:
        probe = _find_probe(job, lab_modules.worker)
        if lab_modules.data:
            install_data_module(context, lab_modules.data)
        if set_up := getattr(lab_modules.worker, "set_up", None):
            set_up(context)
        context.load_program()
        if job.warm_up_arguments is not None:
            probe(context, **job.warm_up_arguments)
        # The arguments arrive only now, so that no code can process them before the judge's timer starts.
        value = probe(context, **judge.exchange(MessageKind.READY))
        context.raise_if_aborted()
        judge.exchange(MessageKind.PARTIAL_VALUE if context.has_crashed_case else MessageKind.VALUE, value)
    except BaseException as error:
        judge.exchange(MessageKind.CRASH, context.describe_error(error))


def _find_probe(job: Job, lab_worker: ModuleType | None) -> Callable[..., object]:
    """An undeclared probe is "function" of the lab's worker, or "module:function" if that is a package."""
    if job.is_declared:
        if job.probe not in IMPLEMENTATIONS:
            raise LookupError(
                f"No function that the lab's worker imports implements the probe {job.probe!r}."
            )
        return IMPLEMENTATIONS[job.probe]
    if not lab_worker:
        raise LookupError(f"The probe {job.probe!r} needs a worker.py, and the lab has none.")
    module_name, _, function_name = job.probe.rpartition(":")
    return getattr(
        sys.modules[f"{lab_worker.__name__}.{module_name}"] if module_name else lab_worker, function_name
    )
