"""Builds gradebooks from LMS file names with synthetic results, without running the grader."""

import contextlib
import csv
import io
import zipfile
from dataclasses import dataclass

from grader.cli import parser, results
from grader.course.course_files import store_course_files
from grader.course.gradebook import Gradebook
from grader.course.identity import bind_entries, create_student_test
from grader.judge.checks.lab_loader import load_lab
from grader.reporting.html import write_report
from grader.result import CheckResult, Result
from grader.submission.discovery import find_students
from tests.course import read_csv_rows, write_file, write_zip

INTERFACE = load_lab("gnn").spec.interface
ON_TIME = "Sunday, 10 January 2027, 9:05 PM"
LATE_POLICY = "deadline = 2027-01-10\n[late]\npoints_per_day = 10\n"


def format_csv(rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


def build_canvas_roster(*people, assignments=("Walks (71)",)):
    """Each person is (sortable name, id, the first assignments' cells...)."""
    return format_csv(
        [
            ("Student", "ID", "Section", *assignments),
            ("    Points Possible", "", "", *["100.00"] * len(assignments)),
            *((name, id, "A", *cells) for name, id, *cells in people),
        ]
    )


def build_worksheet(*people):
    """Each person is (participant id, name) or (participant id, name, {heading: cell})."""
    rows = [
        {"Identifier": f"Participant {id}", "Full name": name, "Status": "Submitted for grading"}
        | {"Grade": "", "Maximum grade": "100.00", "Last modified (submission)": ON_TIME}
        | {"Last modified (grade)": "-", "Feedback comments": "An old comment"}
        | dict(*cells)
        for id, name, *cells in people
    ]
    header = list({heading: None for row in rows for heading in row})
    return format_csv([header, *([row.get(heading, "") for heading in header] for row in rows)])


def build_result(lab, student, score):
    fields = dict.fromkeys(Result.__struct_fields__, "")
    fields |= {"format": 1, "provisional": False, "stale": False, "confined": True, "seconds": 0}
    fields |= {"notes": [], "sources": [], "settings": {}, "versions": {}, "data": "real", "max_score": 100}
    fields |= {"lab": lab, "lab_title": lab, "student": student, "score": score}
    fields |= {"checks": [CheckResult("all", "All", "failed", score, 100)], "submission_hash": str(score)}
    return Result(**{name: fields[name] for name in Result.__struct_fields__})


@dataclass
class ExportRun:
    status: int
    stdout: str
    rows: list
    reports: dict

    def map_columns(self, key_heading, value_heading):
        return {row[key_heading]: row[value_heading] for row in self.rows}


class SyntheticCourse:
    def __init__(self, directory):
        self.directory, self.output_directory = directory, directory / "reports"
        self.output_directory.mkdir()

    def add_lab(self, scores, roster=None, course=None, lab="walks", encoding=None):
        """Store a result for each student in a zip. scores has the score, by file name."""
        archive_path = write_zip(self.directory / f"{lab}.zip", {name: str(scores[name]) for name in scores})
        with Gradebook(self.output_directory, lab) as gradebook:
            paths = (
                write_file(self.directory / f"{lab}.{suffix}", content)
                if isinstance(content, str | bytes)
                else content
                for suffix, content in (("csv", roster), ("toml", course))
            )
            store_course_files(gradebook, *paths, encoding)
            entries, unmatched_files = find_students(
                [archive_path], self.output_directory, INTERFACE, create_student_test(gradebook)
            )
            assert not unmatched_files
            for entry in bind_entries(gradebook, entries, False, lambda _: ""):
                score = max(int(file.read()) for file in entry.directory.files.values())
                result = build_result(lab, entry.name, score)
                gradebook.store_result(result, entry.origin)
                write_report(result, gradebook.report_directory)

    def export(self, *options):
        table_path, archive_path = self.directory / "grades.csv", self.directory / "grades-reports.zip"
        arguments = ["export", self.output_directory, "--to", table_path, *options]
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            status = results.run_export(parser._create_parser().parse_args(map(str, arguments)))
        reports = {}
        if archive_path.exists():
            with zipfile.ZipFile(archive_path) as archive:
                reports = {name: archive.read(name).decode() for name in archive.namelist()}
        return ExportRun(status, stdout.getvalue(), read_csv_rows(table_path), reports)
