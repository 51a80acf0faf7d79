"""What all students of one run share: the materials, the executor, the job queue and the cache."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from grader.core.cache import Cache
from grader.core.concurrency import CancellationReason, CancellationToken, SingleFlightCache
from grader.core.errors import WorkerUnavailableError
from grader.core.files import get_cache_directory
from grader.core.lab_version import read_manifest
from grader.core.options import Options
from grader.core.seeds import derive_seed
from grader.judge.datasets.store import DatasetStore
from grader.judge.engine.findings import NotRun, fault_of
from grader.judge.engine.materials import Materials
from grader.judge.engine.resources import require_packages
from grader.judge.engine.spec import LabSpec
from grader.judge.execution.dask_executor import DaskExecutor
from grader.judge.execution.executor import Executor, JobResult
from grader.judge.execution.local_executor import LocalExecutor
from grader.judge.execution.worker_connection import describe_protocol_error
from grader.protocol import codec
from grader.protocol.messages import CrashKind, Job, Program
from grader.protocol.probes import JobOptions, ProbeCall

T = TypeVar("T")
TIME_LIMIT_MESSAGE = "The grader reached its time limit before this check had finished."
MAX_JOB_ATTEMPTS = 2  # the system may kill a worker when memory is short
DEFAULT_JOB_OPTIONS = JobOptions()

logger = logging.getLogger(__name__)


@dataclass
class ProbeFuture(Generic[T]):
    """A probe that has been submitted."""

    job_result: Future[JobResult]
    return_type: type[T]

    def result(self) -> T:
        """Wait for the probe's value. Raises a Fault if the student's code did not get that far."""
        job_result = self.job_result.result()
        if job_result.crash:
            raise fault_of(job_result.crash)
        try:
            return codec.decode(job_result.value, self.return_type)
        except codec.ProtocolError as error:
            raise fault_of(describe_protocol_error(error)) from error


class Session:
    """One run of one lab. Use it as a context manager, so that its workers are stopped."""

    def __init__(
        self, spec: LabSpec, options: Options, load_fixtures: bool = True, previous: "Session | None" = None
    ) -> None:
        """previous is a session whose options differ at most in the profile. This one takes its executor."""
        self.spec, self.options = spec, options
        require_packages(spec.requirements)
        self.cache: Cache = previous.cache if previous else Cache(options.cache)
        self.once = SingleFlightCache()  # for values that do not depend on the student
        self.cancellation = CancellationToken()
        self.worker_error: WorkerUnavailableError | None = None
        self.lab_version = (
            options.lab_version
            or read_manifest(
                spec.directory, spec.fixtures_directory, (*options.paths, options.output_directory)
            ).version
        )
        warm_executor = previous._release_executor(self.cancellation) if previous else None
        self._executor: Executor = warm_executor or self._create_executor()
        self.max_workers = options.jobs or self._executor.default_max_workers
        self._job_pool = ThreadPoolExecutor(self.max_workers)
        self._timer = threading.Timer(
            options.time_limit or 0, self.cancellation.cancel, [CancellationReason.TIME_LIMIT]
        )
        try:
            if options.time_limit:
                self._timer.start()
            self.gpu: str | None = previous.gpu if previous else self._executor.find_gpu(options.device)
            self.materials = Materials(spec, DatasetStore(spec.datasets).locate(options))
            if load_fixtures:
                self.materials.load_fixtures()
        except BaseException:
            self.close()
            raise
        logger.debug(
            "Lab version %s, %d workers, device %s.", self.lab_version, self.max_workers, self.gpu or "cpu"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._timer.cancel()
        self.cancellation.cancel(CancellationReason.CLOSED)
        self._job_pool.shutdown(wait=False, cancel_futures=True)
        self._executor.close()
        self.cache.trim()

    def rng(self, *purpose: object) -> np.random.Generator:
        """Return a generator that depends only on the run's seed and on purpose."""
        return np.random.default_rng(derive_seed(self.options.seed, "judge", *purpose))

    def submit(
        self, call: ProbeCall[T], program: Program | None = None, options: JobOptions = DEFAULT_JOB_OPTIONS
    ) -> ProbeFuture[T]:
        """Queue a probe. Without a program, no student code is loaded."""
        limits = self.spec.settings.limits
        job = Job(
            program=program or Program(),
            probe=call.key,
            arguments=call.arguments,
            seed=derive_seed(self.options.seed, "worker", call.key, options.attempt),
            timeout_seconds=options.timeout_seconds or limits.seconds,
            extra_memory_bytes=options.extra_memory_bytes or int(limits.gigabytes * 2**30),
            is_declared=call.is_declared,
            scale_timeout=options.scale_timeout,
            gpu=options.gpu,
            accelerate=options.accelerate,
            warm_up_arguments=options.warm_up.arguments if options.warm_up else None,
            files=self.spec.files,
            imported_code=options.imported_code,
            signatures=self.spec.signatures,
            dataset_functions=self.materials.datasets.get_data_functions(),
        )
        return ProbeFuture(self._job_pool.submit(self._run_job, job), call.return_type)

    def _release_executor(self, cancellation: CancellationToken) -> Executor | None:
        """End this session, and return its executor, bound to cancellation, if that can be reused."""
        self._timer.cancel()
        self.cancellation.cancel(CancellationReason.CLOSED)
        self._job_pool.shutdown(cancel_futures=True)
        if isinstance(self._executor, LocalExecutor) and self._executor.resume(cancellation):
            return self._executor
        self._executor.close()
        return None

    def _create_executor(self) -> Executor:
        spec, options = self.spec, self.options
        hidden_paths = [
            *(path if path.is_dir() else path.parent for path in options.paths),
            *options.data_directories,
            *(
                options.output_directory,
                get_cache_directory(),
                spec.reference_directory,
                spec.fixtures_directory,
            ),
        ]
        if options.scheduler:
            return DaskExecutor(spec.directory, self.lab_version, hidden_paths, options, self.cancellation)
        return LocalExecutor(
            spec.directory, hidden_paths, options.confined, self.cancellation, options.lazy_start
        )

    def _run_job(self, job: Job) -> JobResult:
        environment = (
            self.lab_version,
            self.materials.hashes["data"],
            self.options.confined,
            job.gpu and self.gpu,
        )
        key = self.cache.compute_key(job, environment)
        if result := self.cache.get(key, JobResult):
            logger.debug("Probe %s: cached.", job.probe)
            return result
        for _ in range(MAX_JOB_ATTEMPTS):
            if self.cancellation.is_cancelled():
                raise NotRun(TIME_LIMIT_MESSAGE)
            try:
                result = self._executor.run(job, self.materials.datasets.fetch_for_worker)
            except WorkerUnavailableError as error:
                if not self.cancellation.is_cancelled():
                    self.worker_error = error
                    self.cancellation.cancel(CancellationReason.NO_WORKERS)
                raise
            outcome = result.crash.label if result.crash else "returned"
            logger.debug("Probe %s: %s after %.2f s.", job.probe, outcome, result.wall_seconds)
            if not (result.crash and result.crash.kind in (CrashKind.EXITED, CrashKind.KILLED)):
                break
        assert result
        if result.repeatable:
            self.cache.put(key, result)
        return result


SessionOpener = Callable[[LabSpec, Options], AbstractContextManager[Session]]
