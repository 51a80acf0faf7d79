"""Keeps each report.html equal to the grade that index.html shows."""

from pathlib import Path

from grader.core.cache import Cache
from grader.core.files import write_atomically
from grader.core.hashing import compute_digest
from grader.course.feedback import apply_marks, get_comments
from grader.course.gradebook import Gradebook
from grader.course.grades import ClassGrades, StudentGrade
from grader.reporting.html import render_report

NOTE_NAME = "marked reports"


class MarkedReports:
    def __init__(self, gradebook: Gradebook, class_grades: ClassGrades, cache: Cache) -> None:
        self.gradebook, self.class_grades, self.cache = gradebook, class_grades, cache
        self.directory = gradebook.report_directory
        query = "SELECT student, max(id) FROM changes WHERE lab = ? AND what != 'graded' GROUP BY student"
        # Class-wide changes are under None.
        self.last_change_ids = dict(gradebook.run_query(query, gradebook.lab))
        # The digest of a report's inputs and its file's mtime, by student id.
        self.versions = gradebook.get_note(NOTE_NAME, dict[int, tuple[str, int]]) or {}

    def render_report(self, grade: StudentGrade) -> bytes:
        """Return grade's report with its marks, and write it to report.html if that is outdated."""
        record = grade.record
        result = apply_marks(self.gradebook.get_result(record.result_id or 0), grade, self.class_grades)
        page = render_report(result, get_comments(self.gradebook, record.id, result), self.cache)
        if self._is_outdated(grade):
            write_atomically(self._get_path(grade), page)
            self.versions[record.id] = self._get_version(grade)
        return page

    def update_reports(self) -> None:
        """Rewrite the outdated reports that a roster, a late penalty or a TA's edit affects."""
        for grade in filter(self._is_outdated, self.class_grades.by_id.values()):
            self.render_report(grade)
        if self.versions:
            self.gradebook.store_note(NOTE_NAME, self.versions)
        self.cache.trim()

    def _is_outdated(self, grade: StudentGrade) -> bool:
        record = grade.record
        is_affected = (
            record.id in self.last_change_ids
            or record.id in self.versions
            or grade.label != record.name
            or grade.late_days
            or (
                self.class_grades.judgements
                and any(check.outputs_hash for check in record.check_summaries.values())
            )
        )
        if not record.result_id or record.is_stale or not is_affected:
            return False
        return self.versions.get(record.id) != self._get_version(grade)

    def _get_version(self, grade: StudentGrade) -> tuple[str, int]:
        change_ids = self.last_change_ids.get(None), self.last_change_ids.get(grade.record.id)
        digest = compute_digest([grade.record.result_id, grade.label, grade.total, grade.holds, change_ids])[
            :16
        ]
        path = self._get_path(grade)
        return digest, path.stat().st_mtime_ns if path.exists() else 0

    def _get_path(self, grade: StudentGrade) -> Path:
        return self.directory / grade.record.name / "report.html"
