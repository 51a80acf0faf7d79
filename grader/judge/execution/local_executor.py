"""Runs each job in a fresh, confined worker on this machine."""

import contextlib
import dataclasses
import itertools
import logging
import os
import shutil
import signal
import tempfile
from collections.abc import Iterable
from pathlib import Path

from grader.core.concurrency import CancellationToken, SingleFlightCache
from grader.core.confinement_support import FIRST_USER_ID, USER_ID_COUNT, has_landlock
from grader.core.errors import WorkerUnavailableError
from grader.core.files import FIXTURES_DIRECTORY, PACKAGE_DIRECTORY, REFERENCE_DIRECTORY, get_cache_directory
from grader.core.options import count_available_cores
from grader.judge.execution import devices, worker_connection
from grader.judge.execution.executor import DatasetFetcher, JobResult
from grader.judge.execution.jail import build_jail
from grader.judge.execution.launcher import Worker, acquire_launcher
from grader.judge.execution.resource_monitor import ResourceMonitor, measure_timeout_scale
from grader.protocol import codec, declarations
from grader.protocol.libraries import COMPILER_BIT, COMPILER_NEEDED_STATUS, compute_library_mask
from grader.protocol.messages import Crash, CrashKind, CrashOrigin, Job, Program, SandboxConfig
from grader.protocol.records import SelfTest

MIN_FREE_BYTES = 2**20
GPU_COMPILATION_SECONDS = 60  # for the CuPy kernels that are not in the kernel cache
SELF_TEST_TIMEOUT_SECONDS = 60
SELF_TEST_MEMORY_BYTES = 2**32
EXTERNAL_SIGNALS = {getattr(signal, name, None) for name in ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")}
LIMIT_MESSAGES = {
    CrashKind.TIMEOUT: "It was stopped after {seconds:.0f} seconds. Does a loop or a wait never end?",
    CrashKind.MEMORY: "It was stopped because it took more than {gigabytes:.0f} GB of memory.",
    CrashKind.DISK: "It was stopped because it wrote too many files, or too large ones.",
}

logger = logging.getLogger(__name__)


class LocalExecutor:
    """An Executor. Before its first job on a device, it runs the self-test there."""

    def __init__(
        self,
        lab_directory: Path,
        hidden_paths: Iterable[Path],
        confined: bool,
        cancellation: CancellationToken,
        lazy_start: bool = False,
    ) -> None:
        self.default_max_workers = count_available_cores()
        self.lab_directory, self.confined, self.cancellation = lab_directory, confined, cancellation
        self._launcher = acquire_launcher(lab_directory)
        self.directory, self.scratch_root = self._launcher.directory, self._launcher.scratch_root
        own_paths = (
            PACKAGE_DIRECTORY,
            FIXTURES_DIRECTORY,
            REFERENCE_DIRECTORY,
            get_cache_directory(),
            lab_directory,
            self.directory,
        )
        self.hidden_paths = [path.resolve() for path in (*own_paths, *hidden_paths)]
        self.jail_directory = self.directory / "jail" if confined and not has_landlock() else None
        self._user_ids = itertools.cycle(range(FIRST_USER_ID, FIRST_USER_ID + USER_ID_COUNT))
        self._monitors: set[ResourceMonitor] = set()
        self._once, self._self_tests = SingleFlightCache(), SingleFlightCache()
        self._is_jail_built = False
        if not lazy_start:
            self._launcher.warm_up()
        cancellation.add_callback(self._kill_workers)

    def find_gpu(self, device: str) -> str | None:
        return devices.find_gpu(device)

    def run(self, job: Job, fetch_dataset: DatasetFetcher) -> JobResult:
        if failure := self._self_tests(self._find_self_test_failure, False):
            raise WorkerUnavailableError(f"The grader's self-test failed, so nothing was graded: {failure}")
        if job.gpu and (failure := self._self_tests(self._find_self_test_failure, True)):
            text = f"The grader's self-test failed on the GPU: {failure}"
            return JobResult(
                crash=Crash(CrashKind.SELF_TEST, text, origin=CrashOrigin.ENVIRONMENT), repeatable=False
            )
        return self._run_job(job, fetch_dataset)

    def close(self) -> None:
        self._kill_workers()
        self._launcher.close()

    def resume(self, cancellation: CancellationToken) -> bool:
        """Accept jobs again after a cancellation, once none runs. Return False if that is impossible."""
        if self.jail_directory and not self._is_jail_built:
            return False
        self.cancellation = cancellation
        self._self_tests = SingleFlightCache()  # a cancelled self-test has shown nothing
        cancellation.add_callback(self._kill_workers)
        return True

    def run_self_test(self, gpu: bool) -> SelfTest | Crash:
        (canary_path := self.directory / "canary").write_text("secret")
        call = declarations.run_self_test(str(canary_path), os.getpid())
        job = Job(
            Program(), call.key, call.arguments, 0, SELF_TEST_TIMEOUT_SECONDS, SELF_TEST_MEMORY_BYTES, gpu=gpu
        )
        result = self._run_job(job, lambda _: None)
        return result.crash or codec.decode(result.value, SelfTest)

    def _find_self_test_failure(self, gpu: bool) -> str | None:
        if gpu and self.jail_directory:
            return "without Landlock, a confined worker has no access to the device."
        result = self.run_self_test(gpu)
        if isinstance(result, Crash) and result.kind == CrashKind.KILLED:
            result = self.run_self_test(gpu)
        if self.cancellation.is_cancelled():
            return None
        if isinstance(result, Crash):
            return f"{result.label}: {result.text}\n{result.traceback}".strip()
        if self.confined and (
            actions := [name for name, allowed in result.allowed_actions.items() if allowed]
        ):
            return f"a confined worker succeeded in {', '.join(actions)}."
        if not result.losses[-1] < result.losses[0] / 2:
            return f"known-good code did not train: its losses were {result.losses}."
        return None

    def _kill_workers(self) -> None:
        for monitor in list(self._monitors):
            with contextlib.suppress(Exception):
                monitor.process.kill()

    def _run_job(self, job: Job, fetch_dataset: DatasetFetcher, extra_library_mask: int = 0) -> JobResult:
        scale = measure_timeout_scale() if job.scale_timeout else 1
        timeout_seconds = job.timeout_seconds * scale + GPU_COMPILATION_SECONDS * job.gpu
        with _acquire_gpu_lock() if job.gpu else contextlib.nullcontext():
            worker = self._launcher.start(compute_library_mask(job) | extra_library_mask)
            scratch_directory = None
            try:
                sandbox = self._create_sandbox(worker, timeout_seconds)
                scratch_directory = (sandbox.jail_directory or "") + sandbox.scratch_directory
                if job.gpu:
                    devices.copy_kernel_cache(Path(scratch_directory))
                for name in job.files:  # copies, since a link would let student code change the lab's file
                    Path(scratch_directory, name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(self.lab_directory / name, Path(scratch_directory, name))
                worker_connection.send_job(worker, job, sandbox)
                monitor = ResourceMonitor(
                    worker.pid, scratch_directory, timeout_seconds, job.extra_memory_bytes
                )
                result = self._run_monitored(worker, job, monitor, fetch_dataset)
                # Code that fails to save a checkpoint on a full disk is not at fault.
                if not monitor.violation and shutil.disk_usage(scratch_directory).free < MIN_FREE_BYTES:
                    raise WorkerUnavailableError(
                        f"The disk of {self.directory.parent} is full. Free disk space, or set TMPDIR."
                    )
            finally:
                for pipe in (worker.requests, worker.replies):
                    with contextlib.suppress(OSError):
                        pipe.close()
                exit_status = worker.kill_and_wait()
                if scratch_directory:
                    shutil.rmtree(scratch_directory, ignore_errors=True)
        if exit_status == COMPILER_NEEDED_STATUS and not extra_library_mask:
            logger.debug("Probe %s: needs torch._dynamo, and runs again.", job.probe)
            return self._run_job(job, fetch_dataset, COMPILER_BIT)
        crash = _describe_termination(job, result, monitor.violation, exit_status)
        return result if result and not crash else JobResult(crash=crash, repeatable=False)

    def _run_monitored(
        self, worker: Worker, job: Job, monitor: ResourceMonitor, fetch_dataset: DatasetFetcher
    ) -> JobResult | None:
        self._monitors.add(monitor)
        try:
            if self.cancellation.is_cancelled():
                return None
            return worker_connection.run_probe(worker, job, monitor, fetch_dataset)
        finally:
            monitor.stop()
            self._monitors.remove(monitor)

    def _create_sandbox(self, worker: Worker, timeout_seconds: float) -> SandboxConfig:
        try:
            python_paths = worker_connection.receive_python_paths(worker)
        except (EOFError, OSError, codec.ProtocolError) as error:
            raise self._launcher.create_startup_error() from error
        try:
            jail = self.jail_directory
            parent = self._once(self._build_jail, jail, python_paths) if jail else self.scratch_root
            scratch_directory = tempfile.mkdtemp(dir=parent)
        except InterruptedError:
            raise
        except FileNotFoundError:  # the fork server deletes scratch_root when it exits
            raise self._launcher.create_startup_error() from None
        except OSError as error:
            raise WorkerUnavailableError(
                f"{self.directory.parent} cannot be written: {error.strerror}. "
                "Free disk space, or set TMPDIR."
            ) from None
        hidden_paths = tuple(map(str, self.hidden_paths))
        sandbox = SandboxConfig(scratch_directory, hidden_paths, self.confined, int(2 * timeout_seconds) + 60)
        if not jail:
            return sandbox
        return dataclasses.replace(
            sandbox,
            scratch_directory=scratch_directory.removeprefix(str(jail)),
            jail_directory=str(jail),
            user_id=next(self._user_ids),
        )

    def _build_jail(self, jail_directory: Path, python_paths: tuple[str, ...]) -> Path:
        """Return the directory, inside the jail, that holds the workers' scratch directories."""
        build_jail(jail_directory, python_paths, self.hidden_paths, self.cancellation.is_cancelled)
        (scratch_root := jail_directory / "scratch").mkdir(exist_ok=True)
        scratch_root.chmod(0o711)
        self._is_jail_built = True
        return scratch_root


def _describe_termination(
    job: Job, result: JobResult | None, violation: CrashKind | None, exit_status: int
) -> Crash | None:
    """Return why the worker was stopped or exited early. None means that result is the probe's own."""
    reported_crash = result.crash if result else None
    if exit_status and exit_status == -getattr(signal, "SIGXCPU", 0):
        violation = CrashKind.TIMEOUT
    if violation and violation in LIMIT_MESSAGES:
        text = LIMIT_MESSAGES[violation].format(
            seconds=job.timeout_seconds, gigabytes=job.extra_memory_bytes / 2**30
        )
        return Crash(violation, text, reported_crash.at if reported_crash else None)
    # A worker reports a timeout on any SIGTERM. Without a violation, that signal came from outside.
    is_terminated = reported_crash is not None and reported_crash.kind == CrashKind.TIMEOUT
    if violation or is_terminated or (result is None and -exit_status in EXTERNAL_SIGNALS):
        cause = "got almost no processor time" if violation else "was killed from outside the grader"
        text = f"The process that ran this code {cause}. The machine may be overloaded or short of memory."
        return Crash(CrashKind.KILLED, text, origin=CrashOrigin.ENVIRONMENT)
    if result is None:
        return Crash(
            CrashKind.EXITED, f"Python itself ended, with status {exit_status}, while it ran this code."
        )
    return None


def _acquire_gpu_lock() -> contextlib.AbstractContextManager[object]:
    """Give a job exclusive use of the GPU, among all graders and Dask workers on this machine."""
    from filelock import FileLock

    return FileLock(Path(tempfile.gettempdir(), "gnn-grader-gpu.lock"), mode=0o666)
