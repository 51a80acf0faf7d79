"""The command `grade`."""

import contextlib
import dataclasses
import logging
from argparse import Namespace
from pathlib import Path

from grader.cli import watch
from grader.cli.batch import grade_class
from grader.cli.course_totals import renew_course_page
from grader.cli.lab_options import (
    create_options,
    load_selected_lab,
)
from grader.core.confinement_support import get_confinement_error
from grader.core.errors import GraderError
from grader.core.files import write_atomically
from grader.core.seeds import PUBLIC_SEED, compute_seed_fingerprint
from grader.course.collection import find_collected_students
from grader.course.course_files import store_course_files
from grader.course.course_seed import choose_default_seed, get_course_fingerprint
from grader.course.gradebook import Gradebook
from grader.course.grades import store_submission_times
from grader.course.identity import bind_entries, create_student_test
from grader.course.lab_versions import (
    read_current_manifest,
    store_manifest,
)
from grader.course.overview import write_index
from grader.course.push_times import store_first_revisions
from grader.judge.engine.lab import Lab
from grader.judge.engine.session import Session, SessionOpener
from grader.reporting import github, junit, terminal
from grader.result import Result
from grader.submission.discovery import Entry, find_students
from grader.submission.submission import read_submission

MIN_PAIRED_CLASS_SIZE = 10  # The reference then adds at most a tenth to the run.

logger = logging.getLogger(__name__)


def run_grade(arguments: Namespace) -> int:
    lab = load_selected_lab(arguments)
    lab.select_checks(arguments.only)
    if missing_path := next((path for path in arguments.paths if not path.exists()), None):
        raise GraderError(
            f"{missing_path} does not exist. Name a file, a student's folder, a folder of them, or a zip."
        )
    arguments.profile = arguments.profile or ("quick" if arguments.watch else "full")
    if arguments.watch:
        return watch.watch_submission(arguments, lab, lambda opener: _grade_paths(arguments, lab, opener)[0])
    if arguments.serve_stdin:
        return watch.serve_requests(arguments, lambda opener: _grade_paths(arguments, lab, opener)[0])
    return _grade_paths(arguments, lab, Session)[1]


def _grade_paths(arguments: Namespace, lab: Lab, open_session: SessionOpener) -> tuple[list[Result], int]:
    """Grade arguments.paths once. Return the results and the exit status."""
    options = create_options(
        arguments,
        paths=tuple(arguments.paths),
        profile=arguments.profile,
        only=tuple(arguments.only),
        output_directory=arguments.out,
        device=arguments.device,
        time_limit=arguments.time_limit,
    )
    options.output_directory.mkdir(parents=True, exist_ok=True)
    github_context = github.suspend_commands() if arguments.github else contextlib.nullcontext()
    with github_context, Gradebook(options.output_directory, lab.spec.name) as gradebook:
        with contextlib.suppress(GraderError):  # an invalid stored course file has produced no grades
            store_submission_times(gradebook)
        store_course_files(gradebook, arguments.roster, arguments.course, arguments.encoding)
        store_first_revisions(gradebook)
        collected_entries, other_paths = find_collected_students(gradebook, arguments.paths)
        entries, unmatched_files = find_students(
            other_paths, options.output_directory, lab.spec.interface, create_student_test(gradebook)
        )
        if not (entries := collected_entries + entries) and not other_paths:
            raise GraderError(f"{arguments.paths[0]} has no collected repository, so nothing was graded.")
        is_own_repository = _is_own_repository(arguments.paths, entries)
        confined = _should_confine(arguments, is_own_repository)
        _require_explicit_lab(arguments, gradebook, entries)
        seed = _choose_seed(arguments.seed, lab, gradebook, is_own_repository)
        unrelated_paths = filter(None, (*arguments.paths, options.output_directory, arguments.junit))
        manifest = read_current_manifest(
            gradebook, lab.spec.directory, lab.spec.fixtures_directory, unrelated_paths
        )
        is_self_check = arguments.seed is None and seed == PUBLIC_SEED
        is_class_regrade = len(entries) > 1 and len(gradebook.get_origins()) >= len(entries)
        options = dataclasses.replace(
            options,
            paired=arguments.paired or len(entries) >= MIN_PAIRED_CLASS_SIZE,
            confined=confined,
            seed=seed,
            is_self_check=is_self_check,
            lab_version=manifest.version,
            lazy_start=is_class_regrade,
        )
        if (
            get_course_fingerprint(gradebook.list_records()) not in (None, compute_seed_fingerprint(seed))
            and not is_self_check
        ):
            logger.warning(
                "This run uses another seed than the earlier results in %s.", options.output_directory
            )
        with open_session(lab.spec, options) as session:  # validates options, before the gradebook changes
            store_manifest(gradebook, manifest)
            entries = bind_entries(
                gradebook,
                entries,
                arguments.resubmission,
                lambda entry: read_submission(entry, lab.spec.interface).digest,
            )
            if unmatched_files or len(entries) > 1:
                gradebook.store_note("strays", unmatched_files)
            results, failures = grade_class(lab, session, entries, gradebook)
        terminal.print_summary(results, failures, gradebook.report_directory)
        class_grades = write_index(gradebook, options.cache)
        terminal.print_lists(class_grades.list_unmatched_items() | class_grades.list_identity_holds())
        renew_course_page(gradebook)
    if len(results) > 1 and options.profile == "full" and options.seed == PUBLIC_SEED:
        logger.warning(
            "This used the public seed, as students do at home. Leave the seed out for the final grade."
        )
    if arguments.github:
        github.publish_results(results)
    if arguments.junit:
        write_atomically(arguments.junit, junit.render_junit(results, failures))
    checks = (check for result in results for check in result.checks)
    if failures or any(check.status == "error" and not check.flags for check in checks):
        return results, 2
    return results, int(
        arguments.fail_under is not None and any(result.score < arguments.fail_under for result in results)
    )


def _choose_seed(given_seed: int | None, lab: Lab, gradebook: Gradebook, is_own_repository: bool) -> int:
    if (lab.directory / "scenarios.py").exists() and not lab.spec.reference_path:
        if given_seed:
            raise GraderError(
                "The students' wheel has recordings for the public seed only. For another seed, "
                "install the staff's grader."
            )
        return PUBLIC_SEED
    return choose_default_seed(gradebook, is_own_repository) if given_seed is None else given_seed


def _require_explicit_lab(arguments: Namespace, gradebook: Gradebook, entries: list[Entry]) -> None:
    """Raise GraderError if --lab is omitted, and entries were graded before only as another lab."""
    other_lab_rows = gradebook.run_query("SELECT name, lab FROM students WHERE lab != ?", gradebook.lab)
    new_names = {entry.name for entry in entries} - gradebook.get_origins().keys()
    if not arguments.lab and (labs := {lab for name, lab in other_lab_rows if name in new_names}):
        raise GraderError(
            f"{gradebook.output_directory} has these students' results for {labs.pop()}. "
            "Name the lab with --lab."
        )


def _is_own_repository(paths: list[Path], entries: list[Entry]) -> bool:
    """Return whether there is one submission, in the working directory itself."""
    directories = {path.resolve() if path.is_dir() else path.resolve().parent for path in paths}
    is_unpacked = len(entries) == 1 and not (entries[0].directory.is_archive or entries[0].origin.platform)
    return is_unpacked and directories == {Path.cwd()}


def _should_confine(arguments: Namespace, is_own_repository: bool) -> bool:
    """Return whether to confine workers. If that is impossible, only the user's own repository is graded."""
    if arguments.unconfined:
        return False
    # A cluster's worker confines itself, or fails.
    if arguments.scheduler or (cause := get_confinement_error()) is None:
        return True
    if is_own_repository:
        return False
    raise GraderError(
        f"Student code cannot be confined here: {cause}. It could read and change your files. "
        "Grade on Linux or in the Docker image, or pass --unconfined if you trust these submissions."
    )
