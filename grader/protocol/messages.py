"""The messages between the judge and a worker."""

import re
from dataclasses import dataclass, field
from enum import StrEnum, auto

import msgspec

# A line of student code, as "<hash of its top-level statement>:<offset>". Edits elsewhere do not move it.
StatementLocation = str | None


@dataclass(frozen=True)
class Program:
    """The part of a submission that one job needs."""

    modules: dict[str, list[tuple[str, str]]] = field(default_factory=lambda: {"lab.py": []})  # (hash, text)
    resources: dict[str, bytes] = field(default_factory=dict)  # small data files, by path
    directories: tuple[str, ...] = ()  # submitted directories that the statements name

    def has_match(self, pattern: str) -> bool:
        return any(re.search(pattern, text) for module in self.modules.values() for _, text in module)


@dataclass(frozen=True)
class Job:
    """One call of a probe. Its result depends on nothing else, so it can be cached or sent elsewhere."""

    program: Program
    probe: str  # the key of a declared probe, or the name of a function in the lab's worker
    arguments: dict[str, object]
    seed: int
    timeout_seconds: float
    extra_memory_bytes: int
    is_declared: bool = True
    scale_timeout: bool = True  # multiply the timeout by measure_timeout_scale()
    gpu: bool = False
    accelerate: bool | None = None  # as in JobOptions
    warm_up_arguments: dict[str, object] | None = None  # of an untimed call that comes first
    files: tuple[str, ...] = ()  # of the lab, which the worker finds in its directory
    imported_code: str = ""
    signatures: dict[str, list[str]] = field(default_factory=dict)  # the lab's parameters, by required name
    dataset_functions: dict[str, str] = field(default_factory=dict)  # the dataset, by function of data.py


@dataclass(frozen=True)
class SandboxConfig:
    """How a worker confines itself."""

    scratch_directory: str
    hidden_paths: tuple[str, ...]
    confined: bool
    cpu_limit_seconds: int
    jail_directory: str | None = None  # the chroot that replaces Landlock; scratch_directory is inside it
    user_id: int = 0  # of the worker in the jail


class CrashKind(StrEnum):
    EXCEPTION = auto()
    STUB = auto()  # a required function has no code yet
    SIGNATURE = auto()  # a required name has other parameters than the lab declares
    UNDEFINED = auto()  # a required name is missing; the crash's text is that name
    TIMEOUT = auto()
    MEMORY = auto()
    DISK = auto()
    INPUT = auto()  # it reads from standard input
    OUTPUT = auto()  # it printed too much, or returned something that a probe cannot use
    EXITED = auto()  # the interpreter exited or crashed
    KILLED = auto()  # from outside the grader, or starved of processor time
    PROTOCOL = auto()  # the worker's reply was invalid
    SELF_TEST = auto()


class CrashOrigin(StrEnum):
    STUDENT = auto()  # the only origin that costs points
    GRADER = auto()  # a probe, a shim or a lab's code
    ENVIRONMENT = auto()  # the machine


class Crash(msgspec.Struct):
    """Why a probe, or one of its cases, has no value."""

    kind: CrashKind
    text: str
    at: StatementLocation = None
    printed: str = ""  # the end of the student's output
    exception: str = ""  # the name of the class, for CrashKind.EXCEPTION
    origin: CrashOrigin = CrashOrigin.STUDENT
    traceback: str = ""  # unless the origin is the student

    @property
    def label(self) -> str:
        return self.exception or self.kind


class MessageKind(StrEnum):
    READY = auto()
    FETCH = auto()  # a request for a dataset
    VALUE = auto()
    PARTIAL_VALUE = auto()  # a value in which at least one case crashed
    CRASH = auto()
    CONFINEMENT_ERROR = auto()


class Message(msgspec.Struct):
    """What a worker sends."""

    kind: MessageKind
    body: msgspec.Raw
