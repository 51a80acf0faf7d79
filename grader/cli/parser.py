"""Parses the command line. It imports no large library, so that --help and usage errors are fast."""

import argparse
import importlib
import os
import signal
import sqlite3
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from grader import __version__
from grader.cli.prestart import prestart_fork_server
from grader.core.errors import GraderError
from grader.core.options import configure_judge_process

AddArgument = Callable[..., object]
# The module in grader.cli that defines each command's run_COMMAND. Only the selected one is imported.
COMMAND_MODULES = {
    "grade": "grade",
    "review": "results",
    "export": "results",
    "collect": "repositories",
    "publish": "repositories",
    "handout": "distribution",
    "package": "distribution",
    "calibrate": "authoring",
    "new-lab": "authoring",
    "test-lab": "authoring",
    "doctor": "doctor",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _create_parser().parse_args(argv)
    configure_judge_process()
    for stream in (sys.stdout, sys.stderr):  # a name that the terminal cannot show must not stop a run
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with prestart_fork_server(arguments):
            return _run_command(arguments)
    except (GraderError, OSError) as error:
        print(f"gnn-grader: {error}", file=sys.stderr)
    except sqlite3.DatabaseError as error:
        print(f"gnn-grader: gradebook.sqlite in {arguments.out} cannot be used: {error}.", file=sys.stderr)
    except KeyboardInterrupt:
        print(
            "gnn-grader: interrupted. What was finished is kept, and the same command resumes.",
            file=sys.stderr,
        )
        return 130
    except Exception:
        traceback.print_exc()
    return 2


def _run_command(arguments: argparse.Namespace) -> int:
    from grader.reporting.terminal import configure_logging

    configure_logging(arguments.verbose)
    module = importlib.import_module(f"grader.cli.{COMMAND_MODULES[arguments.command]}")
    return getattr(module, "run_" + arguments.command.replace("-", "_"))(arguments)


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gnn-grader", description="Grades labs on graph neural networks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, description, *option_groups in (
        (
            "grade",
            "grade submissions and write reports",
            _add_grade_options,
            _add_lab_option,
            _add_data_option,
            _add_seed_option,
            _add_run_options,
            _add_course_options,
        ),
        (
            "review",
            "serve the TA pages for a folder of results",
            _add_results_argument,
            _add_review_options,
            _add_lab_option,
            _add_course_options,
        ),
        (
            "export",
            "write the grades, and the reports with the TAs' comments",
            _add_results_argument,
            _add_export_options,
            _add_lab_option,
            _add_course_options,
        ),
        (
            "collect",
            "fetch the students' Git repositories for grading",
            _add_collect_options,
            _add_git_options,
            _add_lab_option,
            _add_course_options,
        ),
        (
            "publish",
            "push the reports to a branch of the students' Git repositories",
            _add_results_argument,
            _add_publish_options,
            _add_git_options,
            _add_lab_option,
            _add_course_options,
        ),
        (
            "handout",
            "write the repository that students start from",
            _add_handout_options,
            _add_lab_option,
            _add_data_option,
        ),
        (
            "package",
            "build what a hosted autograder needs",
            _add_package_options,
            _add_lab_option,
            _add_data_option,
            _add_seed_option,
        ),
        (
            "calibrate",
            "measure the reference and write the fixtures",
            _add_lab_option,
            _add_data_option,
            _add_seed_option,
            _add_run_options,
        ),
        ("new-lab", "start a lab of your own, which already grades", _add_new_lab_options, _add_data_option),
        (
            "test-lab",
            "test a lab on its reference, its template and its mistakes",
            _add_test_lab_options,
            _add_data_option,
        ),
        ("doctor", "show what holds on this machine", _add_lab_option, _add_data_option),
    ):
        command = commands.add_parser(name, help=description, description=description)
        for add_options in option_groups:
            add_options(command.add_argument)
        command.add_argument("--verbose", action="store_true", help="log each probe and check to stderr")
    return parser


def _add_lab_option(add_argument: AddArgument) -> None:
    add_argument("--lab", metavar="NAME", help="an installed lab, or the folder of your own")


def _add_data_option(add_argument: AddArgument) -> None:
    add_argument("--data", type=Path, metavar="DIR", help="where the datasets lie (or set GRADER_DATA)")


def _add_seed_option(add_argument: AddArgument) -> None:
    seed = os.environ.get("GRADER_SEED") or None
    add_argument(
        "--seed", type=int, default=seed, metavar="N", help="in place of the drawn seed (or set GRADER_SEED)"
    )


def _add_run_options(add_argument: AddArgument) -> None:
    add_argument("--practice", action="store_true", help="use generated data in place of the real datasets")
    add_argument(
        "--jobs",
        type=_parse_positive_integer,
        metavar="N",
        help="workers at a time (default: one for each core)",
    )
    add_argument("--scheduler", metavar="ADDRESS", help="run the workers on this Dask cluster")
    add_argument("--no-accel", action="store_true", help="train without the fast kernels")
    add_argument("--no-cache", action="store_true", help="neither use nor keep earlier results")


def _add_course_options(add_argument: AddArgument) -> None:
    add_argument(
        "--roster",
        type=Path,
        metavar="FILE",
        help="Canvas's gradebook, Moodle's worksheet, or a table of ids and names",
    )
    add_argument("--encoding", metavar="NAME", help="of a roster that is not UTF-8, such as cp1252")
    add_argument("--course", type=Path, metavar="FILE", help="deadline, late policy, extensions and groups")


def _add_grade_options(add_argument: AddArgument) -> None:
    add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a file, a student's folder, a folder of students, or a zip",
    )
    add_argument(
        "--profile", choices=["full", "quick"], help="quick leaves out the long training runs (default: full)"
    )
    add_argument(
        "--watch", action="store_true", help="grade again on each save, by default the quick profile"
    )
    add_argument(
        "--paired",
        action="store_true",
        help="run the reference on the same splits; the default from 10 students",
    )
    add_argument("--serve-stdin", action="store_true", help=argparse.SUPPRESS)  # for grader.home.check
    add_argument(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="only these checks and their prerequisites",
    )
    add_argument(
        "--out", type=Path, default="reports", metavar="DIR", help="where reports go (default: reports)"
    )
    add_argument(
        "--device", choices=["auto", "cpu", "cuda"], default="auto", help="whether a GPU may be used"
    )
    add_argument("--unconfined", action="store_true", help="run student code with your own rights")
    add_argument(
        "--resubmission",
        action="store_true",
        help="these are later attempts of students graded from another path",
    )
    add_argument("--fail-under", type=float, metavar="POINTS", help="exit with 1 if any score is lower")
    add_argument(
        "--time-limit",
        type=_parse_positive_integer,
        metavar="SECONDS",
        help="stop then, and say what has not run",
    )
    add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML")
    add_argument(
        "--github", action="store_true", help="write a job summary and annotations for GitHub Actions"
    )


def _add_results_argument(add_argument: AddArgument) -> None:
    add_argument(
        "out", nargs="?", type=Path, default="reports", metavar="DIR", help="the results (default: reports)"
    )


def _add_review_options(add_argument: AddArgument) -> None:
    add_argument("--port", type=int, metavar="N", help="default: a free one")


def _add_export_options(add_argument: AddArgument) -> None:
    add_argument(
        "--format",
        choices=["csv", "canvas", "moodle"],
        default="csv",
        help="an LMS's needs its file as --roster",
    )
    add_argument(
        "--to", type=Path, required=True, metavar="FILE", help="the reports go beside it, in FILE-reports.zip"
    )
    add_argument(
        "--column", metavar="TITLE", help="the roster's column for the grades, where that is in doubt"
    )
    add_argument("--all-labs", action="store_true", help="write each student's labs and weighted total")
    add_argument("--no-reports", action="store_true", help="write the grades only")


def _add_collect_options(add_argument: AddArgument) -> None:
    add_argument("directory", type=Path, metavar="DIR", help="gets a subdirectory for each repository")
    add_argument("--url", metavar="PATTERN", help="a URL with roster columns in braces, such as {login}")
    add_argument("--column", metavar="TITLE", help="the roster's column of repository URLs")
    add_argument("--branch", metavar="NAME", help="default: each repository's default branch")
    add_argument("--as-of", metavar="TIME", help="count the commits as pushed by TIME, such as the deadline")
    add_argument("--missing", action="store_true", help="skip the repositories that are already collected")
    add_argument(
        "--out", type=Path, default="reports", metavar="DIR", help="the --out of grade (default: reports)"
    )


def _add_publish_options(add_argument: AddArgument) -> None:
    add_argument("--branch", default="feedback", metavar="NAME", help="default: feedback")
    add_argument("--automatic", action="store_true", help="send only the automatic checks, without a grade")
    add_argument("--yes", action="store_true", help="send without asking for confirmation")


def _add_git_options(add_argument: AddArgument) -> None:
    add_argument("--only", action="append", default=[], metavar="NAME", help="only this student or group")
    add_argument(
        "--jobs",
        type=_parse_positive_integer,
        default=8,
        metavar="N",
        help="concurrent repositories (default: 8)",
    )
    add_argument(
        "--timeout",
        type=_parse_positive_integer,
        default=300,
        metavar="SECONDS",
        help="for each git command (default: 300)",
    )


def _add_handout_options(add_argument: AddArgument) -> None:
    add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add_argument(
        "--wheel-url", metavar="URL", help="take the grader from this address, and write the wheel beside DIR"
    )


def _add_package_options(add_argument: AddArgument) -> None:
    add_argument("platform", choices=["gradescope", "classroom50"])
    add_argument(
        "--to",
        type=Path,
        required=True,
        metavar="PATH",
        help="a zip for Gradescope, a new folder for Classroom 50",
    )
    add_argument(
        "--time-limit",
        type=_parse_positive_integer,
        metavar="SECONDS",
        help="when the grader stops, ahead of the platform",
    )
    add_argument("--unconfined", action="store_true", help="also grade where student code cannot be confined")


def _add_new_lab_options(add_argument: AddArgument) -> None:
    add_argument("directory", type=Path, metavar="DIR", help="a new folder, whose name becomes the lab's")
    add_argument(
        "--from",
        dest="solution",
        type=Path,
        metavar="FILE",
        help="draft scenarios for this solution, a notebook or a script",
    )


def _add_test_lab_options(add_argument: AddArgument) -> None:
    add_argument("directory", metavar="DIR", help="the lab's directory, or an installed lab")
    add_argument("--practice", action="store_true", help="use generated data in place of the real datasets")


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
