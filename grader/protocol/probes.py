"""Typed declarations of probes: functions that the judge calls, and that run in a worker."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

T = TypeVar("T")
Context = TypeVar("Context")
Parameters = ParamSpec("Parameters")

# Filled only in workers, when they import the modules that implement probes.
IMPLEMENTATIONS: dict[str, Callable[..., object]] = {}


@dataclass(frozen=True)
class ProbeCall(Generic[T]):
    """A probe with its arguments. The judge validates the worker's reply against return_type."""

    key: str
    arguments: dict[str, object]
    return_type: type[T]
    is_declared: bool = True  # otherwise, key names a function in the lab's worker


@dataclass(frozen=True)
class JobOptions:
    """How a probe is run."""

    timeout_seconds: float | None = None  # by default, `seconds` in the lab's [limits]
    extra_memory_bytes: int | None = None  # by default, `gigabytes` in the lab's [limits]
    scale_timeout: bool = True  # extend the timeout on a slow machine
    gpu: bool = False
    # A training run passes True for the fast kernels, or False for stock ones with the same dropout masks.
    accelerate: bool | None = None
    attempt: Hashable = None  # each value gives the worker another seed
    warm_up: ProbeCall[Any] | None = None  # an untimed call of the same probe that comes first
    imported_code: str = ""  # that the probe will run, so that the fork server preloads its libraries


class Probe(Generic[Parameters, T]):
    """A declared probe. Calling it in the judge returns a ProbeCall, and runs nothing yet."""

    def __init__(self, key: str, declaration: Callable[Parameters, T]) -> None:
        self.key, self.signature, self.__doc__ = key, inspect.signature(declaration), declaration.__doc__

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> ProbeCall[T]:
        arguments = self.signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        return ProbeCall(self.key, dict(arguments.arguments), self.signature.return_annotation)

    def implement(
        self, function: Callable[Concatenate[Context, Parameters], T]
    ) -> Callable[Concatenate[Context, Parameters], T]:
        """Register function(context, ...) as the probe's implementation in a worker."""
        IMPLEMENTATIONS[self.key] = function
        return function


def declare_probe(key: str) -> Callable[[Callable[Parameters, T]], Probe[Parameters, T]]:
    """Declare a probe by a function that has annotations and a docstring, and no body.

    The worker's seed is derived from key, so changing a key changes what a regrade draws.
    """
    return lambda declaration: Probe(key, declaration)
