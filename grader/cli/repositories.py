"""The commands `collect` and `publish`."""

import shutil
import sys
from argparse import Namespace
from datetime import UTC, datetime

from grader.cli.lab_options import (
    load_selected_lab,
)
from grader.cli.results import open_results
from grader.core.errors import GraderError
from grader.core.files import write_atomically
from grader.course.course_files import load_course, load_roster, store_course_files
from grader.course.gradebook import Gradebook
from grader.course.matching import Matching
from grader.course.policy import Course, parse_datetime
from grader.reporting.terminal import print_lines
from grader.reporting.wording import format_points
from grader.repositories.collector import Collector
from grader.repositories.git import GitRunner, validate_branch_name
from grader.repositories.publisher import Publisher
from grader.repositories.remotes import list_remotes, resolve_people

PREVIEW_DIRECTORY = ".publish-preview"  # no student's directory name starts with a dot
MAX_PRINTED_WARNINGS = 5  # for each repository


def run_collect(arguments: Namespace) -> int:
    lab = load_selected_lab(arguments)
    arguments.out.mkdir(parents=True, exist_ok=True)
    with Gradebook(arguments.out, lab.spec.name) as gradebook:
        store_course_files(gradebook, arguments.roster, arguments.course, arguments.encoding)
        return _collect_repositories(arguments, gradebook)


def run_publish(arguments: Namespace) -> int:
    with open_results(arguments) as gradebook:
        return _publish_reports(arguments, gradebook)


def _collect_repositories(arguments: Namespace, gradebook: Gradebook) -> int:
    if (arguments.url is None) == (arguments.column is None):
        raise GraderError("Name the repositories with either --url PATTERN or --column TITLE.")
    if not (roster := load_roster(gradebook)):
        raise GraderError("collect needs the list of students. Name it with --roster.")
    runner, course = GitRunner(arguments.timeout, arguments.jobs), load_course(gradebook)
    if arguments.branch is not None:
        validate_branch_name(arguments.branch)
    as_of = None if arguments.as_of is None else _parse_as_of(arguments.as_of, course)
    matching = Matching([], roster, course)
    remotes, roster_errors = list_remotes(roster, matching, arguments.url, arguments.column)
    people = resolve_people(matching, arguments.only) or set(roster.people)
    collector = Collector(gradebook, arguments.directory, runner, arguments.branch, as_of)
    previous_revisions = {
        remote: collector.get_revision(remote)
        for remote in remotes
        if people.intersection(remote.people) and not (arguments.missing and collector.get_revision(remote))
    }
    errors = collector.collect_all(list(previous_revisions))
    missing_lines = [
        f"Missing: {person.name}: {cause}." for person, cause in roster_errors.items() if person in people
    ]
    for remote, previous in previous_revisions.items():
        if remote in errors:
            status = f"Not updated, {previous.commit[:10]} is kept" if previous else "Missing"
            missing_lines.append(f"{status}: {remote.label}: {errors[remote].rstrip('.')}.")
        elif revision := collector.get_revision(remote):
            status = (
                "new" if not previous else "unchanged" if previous.commit == revision.commit else "updated"
            )
            time = revision.pushed_by.astimezone(course.default_timezone)
            warnings = collector.collection.repositories[remote.name].warnings[:MAX_PRINTED_WARNINGS]
            print_lines(
                f"{remote.label}: {revision.commit[:10]}, {status}, as of {time:%Y-%m-%d %H:%M %Z}",
                *(f"  Not collected: {warning}." for warning in warnings),
            )
    print_lines(
        *missing_lines,
        f"Collected {len(previous_revisions) - len(errors)} of {len(previous_revisions)} repositories. "
        f"Next: gnn-grader grade {arguments.directory} --lab {arguments.lab or gradebook.lab} "
        f"--out {arguments.out}",
    )
    return int(bool(missing_lines))


def _publish_reports(arguments: Namespace, gradebook: Gradebook) -> int:
    runner = GitRunner(arguments.timeout, arguments.jobs)
    validate_branch_name(arguments.branch)
    publisher = Publisher(gradebook, arguments.branch, arguments.automatic, arguments.only)
    _show_plan(publisher)
    if not (pending_count := len(publisher.pending_reports)):
        return int(bool(publisher.held_causes))
    if not arguments.yes and not _ask_confirmation():
        print_lines("Nothing was sent. To send these reports, pass --yes.")
        return int(bool(publisher.held_causes))
    errors = publisher.push_all(runner)
    print_lines(
        *(f"Not sent to {name}: {cause.rstrip('.')}." for name, cause in sorted(errors.items())),
        f"Published {pending_count - len(errors)} of {pending_count} reports."
        + (" The same command retries the others." if errors else ""),
    )
    return int(bool(errors or publisher.held_causes))


def _show_plan(publisher: Publisher) -> None:
    """Print what would be sent where, and write those files into the preview directory."""
    gradebook, class_grades = publisher.gradebook, publisher.class_grades
    preview_directory = gradebook.output_directory / PREVIEW_DIRECTORY / gradebook.lab
    if preview_directory.exists():
        shutil.rmtree(preview_directory)
    for report in publisher.pending_reports:
        grade = report.grade
        for name, content in report.files.items():
            write_atomically(preview_directory / grade.record.name / name, content)
        description = (
            f"automatic feedback, {format_points(grade.automatic_score)} points"
            if publisher.is_automatic
            else f"grade {format_points(grade.total)}"
        )
        print_lines(
            f"{grade.record.name} ({grade.label}): {description} for {report.revision.commit[:10]}, "
            f"to {report.revision.url}, branch {publisher.branch}"
        )
        repository = publisher.collection.repositories.get(grade.record.name)
        if repository and repository.revisions and repository.revisions[-1].commit != report.revision.commit:
            print_lines(f"  Commit {repository.revisions[-1].commit[:10]} is collected, but not graded.")
    print_lines(
        *(f"Held back: {name}: {cause}." for name, cause in publisher.held_causes.items()),
        f"To send: {len(publisher.pending_reports)}. Already published: {publisher.published_count}. "
        f"Held back: {len(publisher.held_causes)}.",
    )
    if publisher.pending_reports:
        print_lines(f"The files to send are in {preview_directory}.")
        deadlines = filter(None, (class_grades.course.deadline, *class_grades.extensions.values()))
        if any(deadline > datetime.now(UTC) for deadline in deadlines):
            print_lines(
                "A deadline or an extension has not passed, and reports show inputs of the final grade."
            )


def _ask_confirmation() -> bool:
    try:
        return sys.stdin.isatty() and input("Send them? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _parse_as_of(text: str, course: Course) -> datetime:
    try:
        as_of = parse_datetime(text, course.default_timezone)
    except ValueError as error:
        raise GraderError(f"--as-of is not valid: {error}.") from None
    if as_of > datetime.now(UTC):
        raise GraderError(f"--as-of {as_of.isoformat()} is in the future.")
    return as_of
