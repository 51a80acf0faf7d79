"""The commands `handout` and `package`."""

import importlib
import secrets
from argparse import Namespace

from grader.cli.lab_options import create_author_options, load_selected_lab
from grader.core.files import write_atomically, write_new_files
from grader.core.seeds import PUBLIC_SEED
from grader.course.course_seed import SEED_BITS
from grader.distribution import bundle
from grader.distribution.handout import build_repository
from grader.reporting import terminal


def run_handout(arguments: Namespace) -> int:
    lab, wheel_url = load_selected_lab(arguments), arguments.wheel_url
    files, wheel = build_repository(lab, wheel_url, create_author_options(arguments))
    write_new_files(arguments.out, files)
    terminal.print_lines(f"Wrote the students' repository to {arguments.out}.")
    if wheel_url:
        write_atomically(path := arguments.out.resolve().with_name(wheel_url.rpartition("/")[2]), wheel)
        terminal.print_lines(f"Put {path} at {wheel_url}.")
    return 0


def run_package(arguments: Namespace) -> int:
    lab, platform = (
        load_selected_lab(arguments),
        importlib.import_module(f"grader.distribution.{arguments.platform}"),
    )
    seed = PUBLIC_SEED if platform.IS_PUBLIC else arguments.seed or secrets.randbits(SEED_BITS)
    settings = bundle.PackageSettings(
        lab.spec.name, seed, arguments.time_limit or platform.TIME_LIMIT_SECONDS, not arguments.unconfined
    )
    counted_ids = (
        id
        for id, check in lab.checks.items()
        if not check.bonus and not (check.hidden and platform.IS_PUBLIC)
    )
    points = sum(lab.spec.points[id] for id in counted_ids if id not in lab.spec.get_question_points())
    files = bundle.build_files(lab, settings, create_author_options(arguments), platform.IS_PUBLIC)
    terminal.print_lines(
        f"Wrote {arguments.to}. " + platform.write_package(files, arguments.to, points, settings.time_limit)
    )
    return 0
