"""A check's handle on one student: it runs probes on their code, and reads other checks' findings."""

import copy
import importlib
import platform
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from typing import Self, TypeVar, TypeVarTuple

from grader.core.concurrency import SingleFlightCache
from grader.core.text import truncate_text
from grader.judge.engine.findings import Fault, Finding, InconclusiveError
from grader.judge.engine.session import DEFAULT_JOB_OPTIONS, ProbeFuture, Session
from grader.judge.execution.executor import JobResult
from grader.protocol.messages import Program
from grader.protocol.probes import JobOptions, ProbeCall
from grader.submission.deadline import IntakeTimeoutError, limit_intake_time
from grader.submission.parsing import Statement
from grader.submission.submission import MAIN_FILE, Submission

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Student:
    """One submission in one session. Every check gets one."""

    def __init__(self, submission: Submission, session: Session) -> None:
        self.submission, self.session = submission, session
        self.spec, self.materials, self.options = session.spec, session.materials, session.options
        self.rng = session.rng
        self._findings: Mapping[str, Sequence[Finding]] = {}
        self._cache = SingleFlightCache()
        self._unrepeatable_results: list[JobResult] = []
        session.once(_import_scipy)

    def with_findings(self, findings: Mapping[str, Sequence[Finding]]) -> Self:
        """Return the handle for one check, which can read these findings of its dependencies, by check id."""
        student = copy.copy(self)
        student._findings = findings
        return student

    def with_definitions(self, numbers: Mapping[str, int]) -> Self:
        """Return the handle in which each name in numbers has that one of its definitions."""
        student = copy.copy(self)
        student.submission, student._cache = self._cache.compute(
            tuple(numbers.items()), lambda: (self.submission.select_definitions(numbers), SingleFlightCache())
        )
        return student

    def is_repeatable(self) -> bool:
        """Return False if the machine's state may have affected any probe's result."""
        return not self._unrepeatable_results

    def once(self, function: Callable[["Student", *Arguments], T], *arguments: *Arguments) -> T:
        """Return function(student, *arguments), computed once for all checks that ask."""
        return self._cache.compute((function, arguments), lambda: function(self, *arguments))

    def get_findings(self, check_id: str) -> Sequence[Finding]:
        """Return the findings of a check on which this one depends, directly or not."""
        if check_id not in self.spec.points:
            raise InconclusiveError.from_grader_error(f"The lab has no check with the id {check_id!r}.")
        if check_id not in self._findings:
            raise InconclusiveError.from_grader_error(
                f"A check reads the findings of {check_id!r}, which is not in its `needs` or `consults`."
            )
        return self._findings[check_id]

    def faults(self, *check_ids: str) -> list[Fault]:
        """Return the faults that these checks found."""
        findings = (finding for check_id in check_ids for finding in self.get_findings(check_id))
        return [finding for finding in findings if isinstance(finding, Fault)]

    def build_program(self, names: Sequence[str], run_experiments: bool = True) -> Program:
        """Return the statements that names depend on. Raises a Fault if those cannot be read."""
        return self.once(_slice_submission, tuple(names), run_experiments)

    def submit(
        self, call: ProbeCall[T], uses: Sequence[str] | Program, options: JobOptions = DEFAULT_JOB_OPTIONS
    ) -> ProbeFuture[T]:
        """Start a probe in a fresh worker, in which the student's names in uses are defined."""
        program = uses if isinstance(uses, Program) else self.build_program(uses)
        future = self.session.submit(call, program, options)
        future.job_result.add_done_callback(self._record_repeatability)
        return future

    def run(
        self, call: ProbeCall[T], uses: Sequence[str] | Program, options: JobOptions = DEFAULT_JOB_OPTIONS
    ) -> T:
        """Run a probe, and return its value."""
        return self.submit(call, uses, options).result()

    def start(
        self,
        probe: str,
        returns: type[T],
        uses: Sequence[str] | Program,
        arguments: Mapping[str, object],
        *,
        seconds: float | None = None,
        attempt: Hashable = None,
        accelerate: bool | None = None,
    ) -> ProbeFuture[T]:
        """Start the function named probe of the lab's worker.py, without a declaration."""
        options = JobOptions(timeout_seconds=seconds, attempt=attempt, accelerate=accelerate)
        return self.submit(ProbeCall(probe, dict(arguments), returns, is_declared=False), uses, options)

    def call(self, probe: str, returns: type[T], uses: Sequence[str] | Program, **arguments: object) -> T:
        """Run the function named probe of the lab's worker.py, and return its value as the type returns."""
        return self.start(probe, returns, uses, arguments).result()

    def _record_repeatability(self, future: Future[JobResult]) -> None:
        if not future.cancelled() and not future.exception() and not future.result().repeatable:
            self._unrepeatable_results.append(future.result())


def _slice_submission(student: Student, names: tuple[str, ...], run_experiments: bool) -> Program:
    submission = student.submission
    if submission.timed_out:
        raise _describe_intake_timeout()
    if submission.error_message:
        raise Fault(submission.error_message, title="There is nothing to grade", blocks=True)
    try:
        with limit_intake_time(student.session.cancellation.is_cancelled):
            statements_by_module = submission.select_statements(names, run_experiments)
    except IntakeTimeoutError:
        raise _describe_intake_timeout() from None
    for path, statements in statements_by_module.items():
        for statement in statements:
            # A helper module is loaded whole, so a syntax error counts only in a part that MAIN uses.
            if statement.error and (
                path == MAIN_FILE or submission.is_referenced_by_main(statements_by_module, statement)
            ):
                raise describe_syntax_error(statement)
    return submission.build_program(statements_by_module)


def _import_scipy() -> None:
    """Import SciPy before the checks' threads do, since concurrent imports can deadlock."""
    for module in ("sparse.csgraph", "linalg", "special"):
        importlib.import_module(f"scipy.{module}")


def _describe_intake_timeout() -> InconclusiveError:
    message = str(IntakeTimeoutError())
    return InconclusiveError(message, flag=message)


def describe_syntax_error(statement: Statement) -> Fault | InconclusiveError:
    """Return a fault, unless the statement is valid in a Python that is newer than the grader's."""
    assert statement.error
    cause, location = statement.error
    if version := statement.required_python:
        message = (
            f"The code at {location} needs Python {version}, and the grader runs {platform.python_version()}."
        )
        return InconclusiveError(message, flag=f"{message} Grade it with a newer Python.")
    return Fault(
        f"Python cannot read this code: {truncate_text(cause)}.", location, "Syntax error", blocks=True
    )
