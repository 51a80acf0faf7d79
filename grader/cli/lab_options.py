"""Loads the lab and builds the Options that the command line selects."""

import os
from argparse import Namespace
from pathlib import Path

from grader.core.confinement_support import get_confinement_error
from grader.core.errors import GraderError
from grader.core.options import Options, read_lab_name
from grader.judge.checks.lab_loader import load_lab
from grader.judge.engine.lab import Lab


def load_selected_lab(arguments: Namespace) -> Lab:
    return load_lab(arguments.lab or read_lab_name(Path.cwd()))


def create_options(arguments: Namespace, **overrides: object) -> Options:
    return Options(
        data_directories=get_data_directories(arguments),
        practice=arguments.practice,
        seed=arguments.seed or 0,
        jobs=arguments.jobs,
        scheduler=arguments.scheduler,
        accelerate=not arguments.no_accel,
        cache=not arguments.no_cache,
        **overrides,  # type: ignore[arg-type]
    )


def create_author_options(arguments: Namespace) -> Options:
    """For commands that run only the lab's own reference."""
    return Options(
        data_directories=get_data_directories(arguments),
        device="cpu",
        confined=get_confinement_error() is None,
    )


def get_data_directories(arguments: Namespace) -> tuple[Path, ...]:
    if arguments.data and not arguments.data.is_dir():
        raise GraderError(f"--data {arguments.data} is not a folder.")
    return tuple(
        Path(directory) for directory in (arguments.data, os.environ.get("GRADER_DATA")) if directory
    )
