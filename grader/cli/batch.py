"""Grades many submissions and writes their reports. A failure on one does not stop the others."""

import logging
import sqlite3
import traceback
from concurrent.futures import ThreadPoolExecutor

from grader.core.concurrency import CancellationReason
from grader.core.errors import GraderError, WorkerUnavailableError
from grader.core.files import remove_temporary_files
from grader.course import similarity
from grader.course.edited_copies import store_auxiliary_files
from grader.course.gradebook import Gradebook
from grader.course.overview import write_index
from grader.course.rubric import initialize_rubric
from grader.judge.engine.lab import Lab
from grader.judge.engine.runner import grade_entry
from grader.judge.engine.session import Session
from grader.reporting.html import mark_stale, write_report
from grader.reporting.terminal import Progress
from grader.result import Result
from grader.submission.discovery import Entry

MAX_CONCURRENT_STUDENTS = 32

logger = logging.getLogger(__name__)


def grade_class(
    lab: Lab, session: Session, entries: list[Entry], gradebook: Gradebook
) -> tuple[list[Result], dict[str, str]]:
    """Return the results, and the traceback for each student on whom the grader itself failed."""
    failures: dict[str, str] = {}
    options = session.options
    with Progress(len(entries), list(lab.checks)) as progress:
        entries = _drop_older_attempts(entries, gradebook)
        initialize_rubric(
            gradebook, lab.spec.get_question_points(), lab.spec.reference_directory / "rubric.toml"
        )
        _mark_results_stale(entries, gradebook)
        write_index(gradebook, options.cache)
        stored_hashes = {record.name: record.submission_hash for record in gradebook.list_records()}

        def grade_and_store(entry: Entry) -> Result | None:
            try:
                result, submission = grade_entry(
                    lab, session, entry, stored_hashes.get(entry.name), progress.record_finished_check
                )
            except WorkerUnavailableError:
                raise
            except Exception as error:
                if session.cancellation.reason != CancellationReason.CLOSED:
                    failures[entry.name] = "".join(traceback.format_exception(error, limit=-1))
                    gradebook.record_failure(entry.name, failures[entry.name])
                return None
            with gradebook.lock:  # the gradebook closes only between two students
                # Ctrl-C killed the workers, so the result does not reflect the student's code.
                if session.cancellation.reason == CancellationReason.CLOSED:
                    return None
                write_report(result, gradebook.report_directory, session.cache)
                gradebook.store_result(result, entry.origin)
                if submission:
                    store_auxiliary_files(gradebook, submission)
            progress.record_finished_student(result)
            return result if len(entries) == 1 else result.strip_details()

        # One more student than workers keeps the workers busy while the judge evaluates replies.
        student_pool = ThreadPoolExecutor(min(session.max_workers + 1, MAX_CONCURRENT_STUDENTS))
        try:
            results = [result for result in student_pool.map(grade_and_store, entries) if result]
        except (OSError, sqlite3.OperationalError) as error:
            raise GraderError(
                f"{options.output_directory} cannot be written: {getattr(error, 'strerror', error)}. "
                "Finished results are kept. Free disk space, and the same command resumes."
            ) from error
        finally:
            student_pool.shutdown(wait=False, cancel_futures=True)
    similarity.update_similar_pairs(gradebook, lab.get_template())
    return results, failures


def _drop_older_attempts(entries: list[Entry], gradebook: Gradebook) -> list[Entry]:
    """Return entries without those for which the gradebook has a later upload, as after an old download."""
    stored_origins = gradebook.get_origins()
    outdated_names = {
        entry.name
        for entry in entries
        if entry.name in stored_origins and 0 < entry.origin.upload < stored_origins[entry.name].upload
    }
    if outdated_names:
        logger.warning(
            "%d of these students have a later attempt in the gradebook, which stands.", len(outdated_names)
        )
    return [entry for entry in entries if entry.name not in outdated_names]


def _mark_results_stale(entries: list[Entry], gradebook: Gradebook) -> None:
    """Mark the stored results of entries, so that after an interruption none appears to be from this run."""
    gradebook.mark_results_stale(entries)
    remove_temporary_files(gradebook.report_directory)
    for entry in entries:
        mark_stale(entry.name, gradebook.report_directory)
