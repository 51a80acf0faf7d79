"""Renders the report and the Markdown summary that `publish` sends to one repository."""

from dataclasses import replace
from html import escape

import msgspec

from grader.course.feedback import apply_marks, get_comments
from grader.course.gradebook import Gradebook
from grader.course.grades import ClassGrades, StudentGrade
from grader.reporting.github import render_summary
from grader.reporting.html import render_report
from grader.reporting.terminal import sanitize_text
from grader.submission.revision import Revision

REPORT_NAME, SUMMARY_NAME = "report.html", "README.md"
AUTOMATIC_NOTE = "This is the automatic feedback, without marks or a late penalty. It is not your grade."


def render_feedback_files(
    gradebook: Gradebook,
    class_grades: ClassGrades,
    grade: StudentGrade,
    revision: Revision,
    is_automatic: bool,
) -> dict[str, bytes]:
    """Return the content by file name. With is_automatic, omit the marks, the comments and the penalty."""
    stored_result = gradebook.get_result(grade.record.result_id or 0)
    if is_automatic:
        result, comments = apply_marks(stored_result, _remove_marks(grade), class_grades), {}
        result = msgspec.structs.replace(result, notes=[AUTOMATIC_NOTE, *result.notes])
    else:
        result = apply_marks(stored_result, grade, class_grades)
        comments = get_comments(gradebook, grade.record.id, result)
    remarks = [
        *(
            f"{check.id}: {note}"
            for check in result.checks
            if check.status == "marked"
            for note in check.notes
        ),
        *(
            f"{location or 'General'}: {comment.text}"
            for location, location_comments in comments.items()
            for comment in location_comments
        ),
    ]
    # Text stays inside HTML blocks without blank lines, where Markdown is not parsed.
    items = "".join(f"<li>{escape(sanitize_text(remark))}</li>" for remark in remarks)
    # The message of a marked check predates the mark, as in "A TA will mark this."
    checks = [
        msgspec.structs.replace(check, message=check.title) if check.status == "marked" else check
        for check in result.checks
    ]
    sections = [
        render_summary(msgspec.structs.replace(result, checks=checks)).strip(),
        *([f"<h3>From the TAs</h3><ul>{items}</ul>"] if remarks else []),
        f"Graded commit: `{revision.commit}`. Download [{REPORT_NAME}]({REPORT_NAME}) for the full report.\n",
    ]
    return {
        SUMMARY_NAME: "\n\n".join(sections).encode(),
        REPORT_NAME: render_report(result, comments),
    }


def _remove_marks(grade: StudentGrade) -> StudentGrade:
    """Return a copy of grade with only the automatic checks and their overrides."""
    record = grade.record
    check_ids = {check_id for check_id, check in record.check_summaries.items() if check.status != "manual"}
    overrides = {target: override for target, override in record.overrides.items() if target in check_ids}
    return replace(
        grade,
        record=replace(record, marks={}, overrides=overrides),
        scores={check_id: score for check_id, score in grade.scores.items() if check_id in check_ids},
        late_days=0,
        penalty=0,
        total=round(grade.automatic_score, 2),
    )
