"""The commands `review` and `export`, which read the results of an earlier run."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from grader.cli.course_totals import export_course, renew_course_page
from grader.core.errors import GraderError
from grader.core.lab_modules import list_installed_labs
from grader.course.course_files import store_course_files
from grader.course.export import Export, validate_export_paths
from grader.course.gradebook import Gradebook
from grader.course.lab_versions import (
    exclude_from_lab_version,
    relocate_lab,
)
from grader.course.overview import write_index
from grader.course.rubric import initialize_rubric
from grader.reporting import terminal


def run_review(arguments: Namespace) -> int:
    from grader.review.server import serve_review_pages  # only this command needs Flask

    with open_results(arguments) as gradebook:
        lines = next(
            (record.check_summaries for record in gradebook.list_records() if record.result_summary), {}
        )
        initialize_rubric(
            gradebook, {id: line.max_score for id, line in lines.items() if line.status == "manual"}
        )
    serve_review_pages(arguments.out, gradebook.lab, arguments.port)
    return 0


def run_export(arguments: Namespace) -> int:
    if arguments.all_labs:
        return export_course(arguments)
    table_path, archive_path = arguments.to, arguments.to.with_name(f"{arguments.to.stem}-reports.zip")
    with open_results(arguments) as gradebook:
        validate_export_paths(gradebook, table_path, None if arguments.no_reports else archive_path)
        exclude_from_lab_version(gradebook, (table_path, archive_path))
        export = Export(gradebook, arguments.format, arguments.column)
        for grade in export.held_grades:
            terminal.print_lines(
                f"No grade for {grade.label}: "
                f"{'; '.join(f'{hold} ({reason})' for hold, reason in grade.holds.items())}."
            )
        if not export.grades:
            raise GraderError(
                "Nobody has a final grade yet, so nothing was written. `gnn-grader review` shows why."
            )
        export.write_table(table_path)
        if not arguments.no_reports:
            export.write_reports(archive_path)
        terminal.print_lists(write_index(gradebook).list_unmatched_items())
        renew_course_page(gradebook)
    reports_clause = "" if arguments.no_reports else f", and their reports to {archive_path}"
    terminal.print_lines(
        *export.user_warnings, f"Wrote the grades of {len(export.grades)} to {table_path}{reports_clause}."
    )
    return int(bool(export.held_grades))


@contextlib.contextmanager
def open_results(arguments: Namespace) -> Iterator[Gradebook]:
    with Gradebook.open_results(arguments.out, arguments.lab) as gradebook:
        store_course_files(gradebook, arguments.roster, arguments.course, arguments.encoding)
        if (
            arguments.lab
            and arguments.lab not in list_installed_labs()
            and Path(arguments.lab, "lab.toml").is_file()
        ):
            relocate_lab(gradebook, Path(arguments.lab).resolve())
        exclude_from_lab_version(gradebook, filter(None, (arguments.roster, arguments.course)))
        yield gradebook
