"""The context of a probe: access to the student's names, their locations, and crash descriptions."""

import builtins
import dis
import inspect
import io
import itertools
import random
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch

from grader.core.text import truncate_text
from grader.protocol.messages import Crash, CrashKind, CrashOrigin, Job, StatementLocation
from grader.worker import kernels
from grader.worker.runtime.attribution import (
    attribute_error,
    blame_student,
    format_message,
    is_blamed_on_student,
    limitations,
    strip_color_codes,
)
from grader.worker.runtime.loader import Loader
from grader.worker.shims import (
    cpu_fallback,
    cupy_arrays,
    display,
    filesystem,
    single_process,
    torch_scatter,
    torch_sparse,
)
from grader.worker.shims.eigensolvers import SolverMonitor

MAX_OUTPUT_CHARACTERS = 20 * 2**20
MAX_CAUSES = 5
MAX_TRACEBACK_LENGTH = 6000
EMPTY_BODY_OPCODES = {"RESUME", "NOP", "LOAD_CONST", "RETURN_VALUE", "RETURN_CONST", "POP_TOP"}


class ProbeAborted(BaseException):
    """Raised by the grader to stop the student's code. `except Exception` does not catch it."""

    def __init__(self, kind: CrashKind, text: str, at: StatementLocation = None) -> None:
        self.crash = Crash(kind, text, at)


class ProbeContext:
    def __init__(self, job: Job, fetch_dataset: Callable[[str], Any]) -> None:
        self.job, self.fetch_dataset = job, fetch_dataset
        self.has_crashed_case = False
        self.loader = Loader(job.program)
        self.get_current_location = self.loader.get_current_location
        self.module = ModuleType("lab")
        self.pending_abort: ProbeAborted | None = None
        self.library_calls: dict[str, StatementLocation] = {}
        self.output = _CapturedOutput(self)
        sys.stdout = sys.stderr = self.output
        sys.stdin, sys.argv = _AbortingInput(self), ["lab.py"]
        builtins.input = sys.stdin.readline
        sys.breakpointhook = lambda *_, **__: self.abort(CrashKind.INPUT, "It stops at a breakpoint.")
        signal.signal(signal.SIGTERM, lambda *_: self.abort(CrashKind.TIMEOUT, ""))
        random.seed(job.seed)
        self.reseed()
        display.install()
        single_process.install()
        torch_scatter.install()
        torch_sparse.install()
        filesystem.PathMapper(self.loader.directory, [*job.program.resources, *job.files]).install()
        if not job.gpu:
            cpu_fallback.install()
        self.solvers = SolverMonitor(self.get_current_location, job.seed)
        if job.accelerate is not None:
            kernels.install(job.accelerate)

    def load_program(self) -> None:
        if self.job.gpu:  # not earlier, so that a failure here is retried on the CPU like any other
            self.solvers.watch_cupy()
        self.module = self.loader.load()
        self.reseed()  # the student's set-up may have set a fixed seed

    def reseed(self) -> None:
        """Reseed NumPy and torch.

        `random` is not reseeded: PyG's Sequential draws a name from it, and two instances with the same name
        share their generated code.
        """
        np.random.seed(self.job.seed % 2**32)
        torch.default_generator.manual_seed(self.job.seed)

    def abort(self, kind: CrashKind, text: str) -> NoReturn:
        self.pending_abort = ProbeAborted(kind, text, self.get_current_location())
        raise self.pending_abort

    def raise_if_aborted(self) -> None:
        if self.pending_abort:  # the student's code caught it
            raise self.pending_abort

    def run_case(self, action: Callable[[], object]) -> Crash | None:
        """Run action as one of several cases, and return its crash, if any.

        A stub, a signature error, an exceeded limit or an error that is not the student's propagates, and so
        ends all cases.
        """
        try:
            action()
        except (Exception, SystemExit) as error:
            crash = self.describe_error(error)
            if crash.kind in (CrashKind.STUB, CrashKind.SIGNATURE) or crash.origin != CrashOrigin.STUDENT:
                raise
            self.has_crashed_case = True
            return crash
        return None

    def get(self, name: str) -> Any:
        if name in vars(self.module):
            return vars(self.module)[name]
        undefined_error = ProbeAborted(CrashKind.UNDEFINED, name)
        raise self.loader.failures.get(name) or self.loader.failures.get("*") or undefined_error

    def get_function(self, name: str) -> Any:
        """Return a required function or class, after checking its signature and that it is not a stub."""
        function = self.get(name)
        self.validate_function(function, name, self.job.signatures[name])
        return function

    def validate_function(self, function: Any, name: str, parameters: Sequence[str]) -> None:
        location, expected_call = self.locate_definition(function), f"`{name}({', '.join(parameters)})`"
        try:
            signature = inspect.signature(function)
            signature.bind(*parameters)
        except (TypeError, ValueError) as error:
            raise ProbeAborted(
                CrashKind.SIGNATURE, f"Your `{name}` cannot be called as {expected_call}: {error}.", location
            ) from None
        actual_order = [parameter for parameter in signature.parameters if parameter in parameters]
        if len(actual_order) == len(parameters) and actual_order != list(parameters):
            raise ProbeAborted(
                CrashKind.SIGNATURE,
                f"Your `{name}` takes its arguments in another order than {expected_call}.",
                location,
            )
        code = getattr(function, "__code__", None)
        has_empty_body = code and all(
            instruction.opname in EMPTY_BODY_OPCODES for instruction in dis.get_instructions(code)
        )
        if (
            code
            and has_empty_body
            and all(value in (None, ..., function.__doc__) for value in code.co_consts)
        ):
            raise ProbeAborted(CrashKind.STUB, f"`{name}` has no code in it yet.", location)

    def locate_definition(self, function: Any) -> StatementLocation:
        function = inspect.unwrap(function.__init__ if inspect.isclass(function) else function)
        code = getattr(function, "__code__", None)
        return self.loader.locate_code(code) if code else None

    def describe_error(self, error: BaseException) -> Crash:
        error = self.pending_abort or self.loader.find_root_cause(error)
        if isinstance(error, ProbeAborted):
            return Crash(error.crash.kind, truncate_text(error.crash.text), error.crash.at, self.output.tail)
        lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        location = next(filter(None, (self.loader.locate_line(*line) for line in reversed(lines))), None)
        exception_name, text = (
            truncate_text(type(error).__name__, 80),
            format_message(error).replace(self.loader.directory, "."),
        )
        if isinstance(error, MemoryError) or "can't allocate memory" in text:
            text = f"It asked for more than {self.job.extra_memory_bytes / 2**30:.0f} GB of memory."
            return Crash(CrashKind.MEMORY, text, location, self.output.tail)
        if isinstance(error, NotImplementedError) and self._is_raised_by_stub(error):
            return Crash(CrashKind.STUB, "", location)
        if signature_error := self._find_signature_error(error):
            return signature_error.crash
        # Student code may catch the grader's exception and raise another.
        for cause in itertools.islice(_iterate_causes(error), MAX_CAUSES):
            origin, explanation = attribute_error(cause, self.loader.locations)
            if origin != CrashOrigin.STUDENT:
                break
        else:
            if is_blamed_on_student(error) or not (limitation := self._find_limitation()):
                return Crash(
                    CrashKind.EXCEPTION, truncate_text(text), location, self.output.tail, exception_name
                )
            origin, explanation = (
                CrashOrigin.ENVIRONMENT,
                f"{limitation} It then raised {exception_name}: {text}",
            )
        details = "".join(traceback.format_exception(error)).replace(self.loader.directory, ".")
        details = truncate_text(strip_color_codes(details)[-MAX_TRACEBACK_LENGTH:], MAX_TRACEBACK_LENGTH)
        return Crash(
            CrashKind.EXCEPTION,
            truncate_text(explanation or text),
            location,
            self.output.tail,
            exception_name,
            origin,
            details,
        )

    def has_used_cupy_stand_in(self) -> bool:
        return cupy_arrays.usage.used

    def _find_limitation(self) -> str | None:
        """Return what this worker could not do earlier, which may be why the student's code crashed."""
        for error in self.loader.setup_errors:
            origin, explanation = attribute_error(error, self.loader.locations)
            if origin != CrashOrigin.STUDENT:
                return f"Your set-up could not run. {explanation or format_message(error)}"
        return next(iter(limitations), None)

    def _is_raised_by_stub(self, error: NotImplementedError) -> bool:
        """Return whether a stub raised error, and not a library that lacks a tensor layout or dtype."""
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        if codes and codes[-1].co_name == "_forward_unimplemented":
            return not self._find_limitation()  # set-up may have been meant to add the method
        return bool(codes) and codes[-1].co_filename in self.loader.locations

    def _find_signature_error(self, error: BaseException) -> ProbeAborted | None:
        """Return the signature mismatch that caused error, if any.

        If the student changed the parameters, a probe's call raises TypeError in the probe's own frame.
        """
        if (
            isinstance(error, TypeError)
            and attribute_error(error, self.loader.locations)[0] == CrashOrigin.GRADER
        ):
            for name, parameters in self.job.signatures.items():
                if name in vars(self.module):
                    try:
                        self.validate_function(self.get(name), name, parameters)
                    except ProbeAborted as signature_error:
                        if re.search(rf"\b{name}\b|not callable", format_message(error)):
                            return signature_error
        return None


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield error and its explicit causes (`raise ... from`)."""
    while error:
        yield error
        error = error.__cause__


class _CapturedOutput(io.TextIOBase):
    """Keeps the tail of the printed text, and aborts the probe after MAX_OUTPUT_CHARACTERS."""

    encoding = "utf-8"

    def __init__(self, context: ProbeContext) -> None:
        self.context, self.character_count, self.tail = context, 0, ""

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise blame_student(TypeError(f"write() argument must be str, not {type(text).__name__}"))
        self.character_count += len(text)
        self.tail = truncate_text(strip_color_codes(self.tail + text[-400:])[-400:])
        if self.character_count > MAX_OUTPUT_CHARACTERS:
            self.context.abort(
                CrashKind.OUTPUT, f"It was stopped after printing {MAX_OUTPUT_CHARACTERS // 2**20} MB."
            )
        return len(text)

    def fileno(self) -> int:
        return 1

    def reconfigure(self, **_: object) -> None:
        """Do nothing. Scripts written on Windows call this to get UTF-8."""


class _AbortingInput(io.TextIOBase):
    def __init__(self, context: ProbeContext) -> None:
        self.context = context

    def readline(self, *_: object) -> NoReturn:
        self.context.abort(
            CrashKind.INPUT, "It waits for `input()`, but nobody is there to type while it is graded."
        )

    read = readline
