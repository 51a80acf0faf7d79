"""Starts the fork server before the judge's own imports, so that the two processes import in parallel."""

import contextlib
import itertools
from argparse import Namespace
from pathlib import Path

from grader.core.lab_modules import resolve_lab_directory
from grader.core.options import read_lab_name
from grader.judge.execution.launcher import prestart_launcher


def prestart_fork_server(arguments: Namespace) -> contextlib.AbstractContextManager[None]:
    """Return a context in which the fork server is starting, if the command is likely to need it at once."""
    if arguments.command == "grade" and _needs_local_workers(arguments):
        directory = resolve_lab_directory(arguments.lab or read_lab_name(Path.cwd()))
        if (directory / "lab.toml").is_file():
            return prestart_launcher(directory)
    return contextlib.nullcontext()


def _needs_local_workers(arguments: Namespace) -> bool:
    """A regrade of a class may find every result in the cache, and then starts no worker."""
    is_class_regrade = any(itertools.islice(arguments.out.glob("*/result.json"), 1, None))
    return not (arguments.scheduler or (is_class_regrade and not arguments.no_cache))
