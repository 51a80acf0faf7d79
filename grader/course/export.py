"""Writes the grades, and the reports with the TAs' comments, as a plain table or in an LMS's format."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from grader.core.cache import Cache
from grader.core.errors import GraderError
from grader.core.files import open_atomically, sanitize_filename, write_atomically
from grader.course.canvas_column import list_excused_people, store_canvas_column
from grader.course.course_files import list_course_file_paths, load_roster
from grader.course.gradebook import Gradebook
from grader.course.grades import ClassGrades, StudentGrade
from grader.course.identity import get_sources
from grader.course.lab_versions import get_stored_manifest
from grader.course.marked_reports import MarkedReports
from grader.course.roster import Person, Roster
from grader.reporting.wording import format_points
from grader.submission.lms import clean_moodle_name

# Canvas identifies these columns by index.
CANVAS_LEADING_COLUMNS = (
    "student",
    "lastname",
    "firstname",
    "id",
    "sisuserid",
    "sisloginid",
    "integrationid",
    "rootaccount",
    "section",
)
ROSTER_DESCRIPTIONS = {"canvas": "Canvas's gradebook export", "moodle": "Moodle's grading worksheet"}


def validate_export_paths(gradebook: Gradebook, table_path: Path, archive_path: Path | None) -> None:
    """Raise GraderError if an export would replace a file that is not an earlier export."""
    input_paths = {
        path: "the roster" if name == "roster" else "the course file"
        for path, name in list_course_file_paths(gradebook).items()
    }
    input_paths |= {
        Path(source.path): "the submissions" for source in get_sources(gradebook).values() if source.path
    }
    if manifest := get_stored_manifest(gradebook):
        input_paths |= {Path(manifest.directory, name): "a file of the lab" for name in manifest.file_hashes}
    for path in filter(Path.exists, filter(None, (table_path, archive_path))):
        descriptions = (
            text for other, text in input_paths.items() if other.exists() and path.samefile(other)
        )
        description = next(descriptions, None)
        if not description and path is table_path and path.suffix.lower() not in ("", ".csv", ".tsv", ".txt"):
            description = "a file that is not a table of grades"
        if description:
            raise GraderError(f"--to {table_path} would overwrite {description}, {path}. Name another file.")


def write_csv(path: Path, rows: Iterable[Sequence[str]], encoding: str) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([_escape_formula(cell) for cell in row] for row in rows)
    write_atomically(path, text.getvalue().encode(encoding))


class Export:
    def __init__(self, gradebook: Gradebook, format: str, column: str | None) -> None:
        self.gradebook, self.format, self.column = gradebook, format, column
        if format == "canvas" and column:
            store_canvas_column(gradebook, load_roster(gradebook), column)
        self.class_grades = class_grades = ClassGrades(gradebook)
        self.roster = class_grades.roster
        if format != "csv" and not (self.roster and self.roster.platform == format):
            raise GraderError(
                f"--format {format} fills in {ROSTER_DESCRIPTIONS[format]}. Name that file with --roster."
            )
        if self.roster and (unknown_names := class_grades.matching.unknown_names):
            raise GraderError(
                f"The course file names {', '.join(unknown_names)}, which fits nobody in the roster, "
                "or several. Use an id or an address."
            )
        self.grade_column = self._select_grade_column(self.roster) if self.roster and format != "csv" else 0
        self.excused_people = set(class_grades.excused_people)
        if format == "canvas":
            self.excused_people.update(list_excused_people(self.roster, self.grade_column))
        for grade in class_grades.active_grades:
            if not grade.owners.people and "default group" not in grade.holds:
                grade.holds["not in the roster"] = "its name fits nobody, or several"
        self.held_grades = [grade for grade in class_grades.active_grades if grade.holds]
        self.grades = {
            person: grade
            for grade in class_grades.active_grades
            if not grade.holds
            for person in grade.owners.people
        }
        self.user_warnings = [
            f"No grade for {person.name}, who is excused."
            for person in self.grades
            if person in self.excused_people
        ]
        self.grades = {
            person: grade for person, grade in self.grades.items() if person not in self.excused_people
        }
        if self.roster and self.roster.is_localized:
            self.user_warnings.append(
                "Drafts and extensions are read only from a worksheet in English. Check its status column."
            )

    def write_table(self, path: Path) -> None:
        if self.format == "csv" or not self.roster:
            rows = self._generate_csv_rows()
        else:
            rows = (
                self._generate_canvas_rows(self.roster)
                if self.format == "canvas"
                else self._generate_moodle_rows(self.roster)
            )
        # Excel reads UTF-8 only after a byte-order mark.
        write_csv(path, rows, "utf-8-sig" if self.format == "csv" else "utf-8")

    def write_reports(self, path: Path) -> None:
        names_by_student: dict[int, list[str]] = {}
        for person, grade in self.grades.items():
            if grade.record.result_id:
                names = names_by_student.setdefault(grade.record.id, [])
                if not (name := self._get_report_name(person, grade)):
                    self.user_warnings.append(
                        f"No report for {person.name}: Moodle files it by group id, "
                        "and the submission has none."
                    )
                elif name not in names:
                    names.append(name)
        reports = MarkedReports(self.gradebook, self.class_grades, Cache(enabled=True))
        with (
            open_atomically(path) as temporary_path,
            zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            for student_id, names in names_by_student.items():
                page = reports.render_report(self.class_grades.by_id[student_id])
                for name in names:
                    archive.writestr(name, page)
        reports.update_reports()
        if self.format == "canvas" and not all(grade.record.origin.prefix for grade in self.grades.values()):
            self.user_warnings.append(
                "Canvas takes back only the reports on files that came from its own download."
            )

        if self.format == "canvas" and any(len(grade.owners.people) > 1 for grade in self.grades.values()):
            self.user_warnings.append("A group's report goes to the member who uploaded its work.")

    def _get_report_name(self, person: Person, grade: StudentGrade) -> str | None:
        origin, matching = grade.record.origin, self.class_grades.matching
        if self.format == "moodle":
            name, id = person.name, person.id
            # In a group assignment, Moodle looks the number up among the kind of ids that its download has.
            if matching.group_column is not None:
                if origin.platform != "moodle" or origin.is_default_group:
                    return None
                if matching.find_submitting_group(grade.record):
                    name, id = origin.name, origin.id
            elif origin.platform == "moodle" and not grade.owners.group:
                name = origin.name
            prefix = f"{sanitize_filename(clean_moodle_name(name)).replace('_', ' ')}_{sanitize_filename(id)}"
            return f"{prefix}_assignsubmission_file/feedback.html"
        return (
            f"{origin.prefix}feedback.html"
            if self.format == "canvas" and origin.prefix
            else f"{grade.record.name}.html"
        )

    def _generate_csv_rows(self) -> Iterator[Sequence[str]]:
        """Yield the header and a row for everybody. Only the rows of final grades have scores."""
        check_ids = list(
            {id: None for grade in self.class_grades.active_grades for id in grade.record.check_summaries}
        )
        header = (
            "student",
            "id",
            "name",
            "group",
            "status",
            "grade",
            "automatic",
            "written",
            "late_days",
            "penalty",
        )
        yield (*header, *check_ids)
        blank_cells = [""] * (5 + len(check_ids))
        for grade in self.class_grades.active_grades:
            values = grade.total, grade.automatic_score, grade.written_score, grade.late_days, grade.penalty
            cells = [
                *map(format_points, values),
                *(format_points(grade.scores[id]) if id in grade.scores else "" for id in check_ids),
            ]
            for person in grade.owners.people or [Person("", "")]:
                identity = grade.record.name, person.id, person.name, grade.owners.group
                status = "; ".join(grade.holds) or ("excused" if person in self.excused_people else "")
                yield (*identity, status or "final", *(blank_cells if status else cells))
        for person in self.class_grades.matching.missing_people:
            status = "excused" if person in self.excused_people else "no submission"
            yield ("", person.id, person.name, "", status, *blank_cells)

    def _generate_canvas_rows(self, roster: Roster) -> Iterator[Sequence[str]]:
        """Yield only this assignment's grade column, so that an old export overwrites no other grade."""
        leading_columns, column = _list_leading_columns(roster), self.grade_column
        points_possible = (
            _parse_max_points(roster.points_possible[column], roster.header[column])
            if roster.points_possible
            else None
        )
        yield [roster.header[index] for index in (*leading_columns, column)]
        if points_possible is not None:
            yield ("    Points Possible", *[""] * (len(leading_columns) - 1), f"{points_possible:.2f}")
        for person, grade in self._list_in_roster_order(roster):
            leading_cells = (
                person.id if index == roster.find_column("id") else person.cells[index]
                for index in leading_columns
            )
            yield (*leading_cells, _format_scaled_total(grade, points_possible))

    def _generate_moodle_rows(self, roster: Roster) -> Iterator[Sequence[str]]:
        column = self.grade_column
        if roster.find_column("scale") is not None or "\n" in "".join(
            roster.people[0].cells[column + 1 :][:1]
        ):
            raise GraderError(
                "The Moodle assignment is graded on a scale, which has no points. "
                "Set its grade type to Point "
                "and download the worksheet again, or use --format csv."
            )
        # In any language, the maximum is the next column that holds a number.
        later_columns = range(column + 1, len(roster.header))
        numeric_columns = (index for index in later_columns if roster.people[0].cells[index][:1].isdigit())
        if (maximum_column := roster.find_column("maximumgrade")) is None:
            maximum_column = next(numeric_columns, column)
        editable_column = roster.find_column("gradecanbechanged")
        # Moodle would replace newer comments with the worksheet's, and erase one for a blank cell.
        columns = sorted({*range(len(roster.header))} - {*roster.list_feedback_columns()} | {column})
        yield [roster.header[index] for index in columns]
        self.user_warnings.append(
            "If Moodle has grades or feedback that are newer than the worksheet, as after an earlier upload, "
            'tick "Allow updating records that have been modified more recently". Otherwise it skips them.'
        )
        for person, grade in self._list_in_roster_order(roster):
            cell = _format_scaled_total(
                grade, _parse_max_points(person.cells[maximum_column], roster.header[maximum_column])
            )
            yield [cell if index == column else person.cells[index] for index in columns]
            if editable_column and person.cells[editable_column] == "No":
                self.user_warnings.append(f"Moodle has locked the grade of {person.name}, and will skip it.")
            elif not float(cell):
                self.user_warnings.append(
                    f"{person.name} has 0, which some versions of Moodle skip. Check it there."
                )

    def _select_grade_column(self, roster: Roster) -> int:
        candidate_columns = list(range(len(roster.header)))
        if self.format == "canvas":
            candidate_columns = sorted({*candidate_columns} - {*_list_leading_columns(roster)})
            default_columns, default_column = (
                roster.list_assignment_columns(),
                self.class_grades.canvas_column,
            )
        else:
            default_columns, default_column = [], roster.find_column("grade")
        if self.column:
            matches = [
                index for index in roster.list_columns_named(self.column) if index in candidate_columns
            ]
        else:
            matches = [index for index in candidate_columns if index == default_column]
        if len(matches) != 1:
            titles = "; ".join(roster.header[index] for index in default_columns or candidate_columns)
            raise GraderError(
                f"Name the column for the grades with --column. The roster has: {titles or 'none'}."
            )
        return matches[0]

    def _list_in_roster_order(self, roster: Roster) -> list[tuple[Person, StudentGrade]]:
        """List only the people with a final grade, because an LMS may treat a blank cell as a change."""
        return [(person, self.grades[person]) for person in roster.people if person in self.grades]


def _list_leading_columns(roster: Roster) -> list[int]:
    return [index for heading in CANVAS_LEADING_COLUMNS if (index := roster.find_column(heading)) is not None]


def _format_scaled_total(grade: StudentGrade, points_possible: float | None) -> str:
    total = (
        grade.total if points_possible is None else grade.total * points_possible / (grade.max_score or 100)
    )
    return f"{total:.2f}"


def _parse_max_points(cell: str, heading: str) -> float:
    if not re.fullmatch(r"[0-9]+([.,][0-9]{1,2}|\.0+)?", cell) or not float(cell.replace(",", ".")):
        raise GraderError(
            f"The roster gives {cell!r} as the maximum points under {heading!r}. It must be a number above 0."
        )
    return float(cell.replace(",", "."))


def _escape_formula(cell: str) -> str:
    """Quote a cell that a spreadsheet would evaluate as a formula. A lone "-" is Moodle's null date."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and cell != "-" else cell
