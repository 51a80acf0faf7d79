"""Class statistics for the first review page and for index.html."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from grader.core.cache import Cache
from grader.core.files import write_atomically
from grader.core.seeds import compute_seed_fingerprint
from grader.course.alerts import compute_alert_key, get_settled_alerts
from grader.course.gradebook import Gradebook
from grader.course.grades import ClassGrades, StudentGrade
from grader.course.judgements import get_failure_key
from grader.course.marked_reports import MarkedReports
from grader.course.similarity import SimilarPairs
from grader.reporting.html import get_template_environment

BIN_COUNT = 20
ROUTINE_HOLDS = ("unmarked", "provisional", "public seed")  # they need no review of the individual student


@dataclass
class CheckStatistics:
    id: str
    title: str
    passed_count: int = 0
    decided_count: int = 0
    metric_means: list[float] = field(default_factory=list)
    target: float = 0
    seconds: list[float] = field(default_factory=list)
    failed_grades: list[StudentGrade] = field(default_factory=list)


@dataclass
class Alert:
    """An item of "Needs a look"."""

    kind: Literal["hold", "flag", "pair", "group", "unmatched"]
    text: str
    grades: Sequence[StudentGrade] = ()
    names: Sequence[str] = ()  # of unmatched people or files

    @functools.cached_property
    def key(self) -> str | None:
        """None for a hold, which only the removal of its cause settles."""
        text = "" if self.kind == "pair" else " ".join([self.text, *self.names])  # similarities drift
        return None if self.kind == "hold" else compute_alert_key(text, *self.grades)


class Overview:
    def __init__(self, gradebook: Gradebook, class_grades: ClassGrades) -> None:
        self.class_grades, self.grades = class_grades, class_grades.active_grades
        graded = [grade for grade in self.grades if grade.record.result_id]
        sample = gradebook.get_result(graded[0].record.result_id or 0) if graded else None
        self.title = sample.lab_title if sample else gradebook.lab
        self.checks = {
            check.id: CheckStatistics(check.id, check.title) for check in (sample.checks if sample else ())
        }
        self.questions = [check.id for check in (sample.checks if sample else ()) if check.status == "manual"]
        self.max_score = max((max(grade.max_score, grade.total) for grade in graded), default=0) or 100
        self.totals = np.array([grade.total for grade in graded])
        self.has_public_seed = any(
            grade.record.result_summary and grade.record.result_summary.seed == compute_seed_fingerprint(0)
            for grade in graded
        )
        self.mistakes: dict[str, tuple[str, dict[int, StudentGrade]]] = {}
        self.mistakes_by_student: dict[int, list[str]] = {}
        self.failure_groups: dict[str, list[StudentGrade]] = {}  # by get_failure_key
        self.alerts: list[Alert] = []
        for grade in self.grades:
            self._add_grade(grade)
        stored = gradebook.get_note("similar", SimilarPairs)
        grades_by_id = {grade.record.id: grade for grade in self.grades}
        self.alerts += [
            Alert("pair", f"{similarity:.0%}", (grades_by_id[first_id], grades_by_id[second_id]))
            for first_id, second_id, similarity in (stored.pairs if stored else ())
            if first_id in grades_by_id and second_id in grades_by_id
        ]
        for student_ids in (stored.groups if stored else None) or ():
            if (members := [grade for grade in self.grades if grade.record.id in student_ids])[1:]:
                self.alerts.append(
                    Alert("group", f"{len(members)} submissions share most of their code", members)
                )
        self.alerts += [
            Alert("unmatched", heading, names=names)
            for heading, names in class_grades.list_unmatched_items().items()
        ]
        self.settling_authors = authors = get_settled_alerts(gradebook)
        self.open_alerts = [alert for alert in self.alerts if not (authors and alert.key in authors)]
        self.settled_alerts = [alert for alert in self.alerts if authors and alert.key in authors]

    def _add_grade(self, grade: StudentGrade) -> None:
        record = grade.record
        mistake_ids = self.mistakes_by_student[record.id] = []
        self.alerts += [
            Alert("hold", f"{hold.capitalize()}: {reason}.", [grade])
            for hold, reason in grade.holds.items()
            if hold not in ROUTINE_HOLDS
        ]
        if record.failure:
            self.alerts.append(Alert("flag", f"Grader error. {record.failure}", [grade]))
        for check_id, check in record.check_summaries.items():
            statistics = self.checks.get(check_id) or self.checks.setdefault(
                check_id, CheckStatistics(check_id, check_id)
            )
            if check.status in ("passed", "failed", "skipped"):
                statistics.decided_count += 1
                statistics.passed_count += check.status == "passed"
                if check.status != "passed":
                    statistics.failed_grades.append(grade)
            if check.outputs_hash:
                self.failure_groups.setdefault(get_failure_key(check_id, check.outputs_hash), []).append(
                    grade
                )
            if check.figure:
                statistics.metric_means.append(check.figure[0])
                statistics.target = check.figure[1]
            if check.seconds:
                statistics.seconds.append(check.seconds)
            labels = [
                title if check_id == "load" else f"{title} in {check_id}" for title in check.unnamed_titles
            ]
            for mistake_id, title in (*check.mistakes.items(), *zip(labels, labels, strict=True)):
                if mistake_id not in mistake_ids:
                    mistake_ids.append(mistake_id)
                    self.mistakes.setdefault(mistake_id, (title, {}))[1][record.id] = grade
            if check.flags and check_id not in record.overrides:
                self.alerts += [Alert("flag", f"{check_id}: {flag}", [grade]) for flag in check.flags]

    def rank_mistakes(self) -> list[tuple[str, str, list[StudentGrade]]]:
        """Return (id, title, affected grades) for each mistake, the most frequent first."""
        rows = [(id, title, list(grades.values())) for id, (title, grades) in self.mistakes.items()]
        return sorted(rows, key=lambda row: -len(row[2]))

    def rank_failure_groups(self) -> list[tuple[str, list[StudentGrade]]]:
        """Return (key, grades) for each group of equal unnamed failures: unjudged first, then by size."""
        judgements = self.class_grades.judgements
        return sorted(self.failure_groups.items(), key=lambda item: (item[0] in judgements, -len(item[1])))

    def get_search_text(self, grade: StudentGrade, show_names: bool) -> str:
        """Return the terms that find the student's row, in addition to its cells."""
        terms = [self.mistakes[mistake_id][0] for mistake_id in self.mistakes_by_student[grade.record.id]]
        if show_names:
            terms.append(grade.record.name)
            for person in grade.owners.people:
                terms += [person.name, person.id, *person.handles]
        return " ".join(terms)

    def count_holds(self) -> Counter[str]:
        return Counter(hold for grade in self.grades for hold in grade.holds)

    @staticmethod
    def compute_histogram(
        values: list[float] | np.ndarray, low: float, high: float
    ) -> list[tuple[float, float, int]]:
        """Return (start, end, count) for each non-empty bin."""
        counts, edges = np.histogram(np.clip(values, low, high), BIN_COUNT, (low, high))
        return [(edges[i], edges[i + 1], int(count)) for i, count in enumerate(counts) if count]

    @staticmethod
    def compute_median(values: list[float] | np.ndarray) -> float:
        return float(np.median(values))


def write_index(gradebook: Gradebook, use_cache: bool = True) -> ClassGrades:
    """Write index.html for all of the lab's students in the gradebook, including those of earlier runs."""
    class_grades = ClassGrades(gradebook)
    template = get_template_environment().get_template("index.html")
    page = template.render(overview=Overview(gradebook, class_grades))
    write_atomically(gradebook.report_directory / "index.html", page.encode())
    MarkedReports(gradebook, class_grades, Cache(use_cache)).update_reports()
    return class_grades
