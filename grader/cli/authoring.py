"""The commands `calibrate`, `new-lab` and `test-lab`."""

import dataclasses
import logging
from argparse import Namespace

from grader.authoring.lab_test import test_lab
from grader.authoring.new_lab import draft_lab, list_starter_files
from grader.cli.lab_options import create_author_options, create_options, load_selected_lab
from grader.core.confinement_support import get_confinement_error
from grader.core.errors import GraderError
from grader.core.files import write_atomically, write_new_files
from grader.core.lab_modules import list_installed_labs
from grader.judge.checks.lab_loader import load_lab
from grader.judge.checks.scenarios.fixtures import list_scenarios, record_public_scenarios
from grader.judge.engine.calibration import calibrate_lab
from grader.reporting import terminal

logger = logging.getLogger(__name__)


def run_calibrate(arguments: Namespace) -> int:
    lab = load_selected_lab(arguments)
    options = create_options(arguments, confined=bool(arguments.scheduler) or get_confinement_error() is None)
    for name, content in record_public_scenarios(lab, options).items():
        write_atomically(lab.spec.fixtures_directory / name, content)
        logger.info("Wrote %s", lab.spec.fixtures_directory / name)
    if lab.experiments or not list_scenarios(lab):
        calibrate_lab(lab, options)
    return 0


def run_new_lab(arguments: Namespace) -> int:
    directory = arguments.directory
    if directory.resolve().name in list_installed_labs():
        raise GraderError(
            f"An installed lab is called {directory.resolve().name} already. Pick another name."
        )
    if arguments.solution:
        files, lines = draft_lab(arguments.solution, create_author_options(arguments))
        next_step = f"Read {directory / 'scenarios.py'}, and then run: gnn-grader test-lab {directory}"
    else:
        files, lines = list_starter_files(), []
        next_step = f"Try: gnn-grader grade {directory / 'reference'} --lab {directory}"
    write_new_files(directory, files)
    terminal.print_lines(*lines, f"Wrote a lab to {directory}. {next_step}")
    return 0


def run_test_lab(arguments: Namespace) -> int:
    report = test_lab(
        load_lab(arguments.directory),
        dataclasses.replace(create_author_options(arguments), practice=arguments.practice),
    )
    if report.unexposed:
        terminal.print_lines(
            "No scenario exposes these mistakes. Add inputs for those that matter:",
            *(f"  {line}" for line in report.unexposed),
        )
    terminal.print_lines(
        *report.successes, *(line for failure in report.failures for line in failure.splitlines())
    )
    return int(bool(report.failures))
