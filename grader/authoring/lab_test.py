"""`test-lab`: grades the reference, the template and each declared mistake, from the source and from the
wheel.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from grader.core.errors import GraderError
from grader.core.options import Options
from grader.distribution.handout import build_template_files
from grader.distribution.wheel import build_student_wheel
from grader.judge.checks.scenarios.declarations import Declaration
from grader.judge.checks.scenarios.fixtures import list_scenarios
from grader.judge.checks.scenarios.recording import LiveRecording
from grader.judge.engine.lab import Lab
from grader.judge.engine.session import Session
from grader.result import Result, SourceLocation

MISTAKE_PREFIX = "mistake_"
LOST_STATUSES = ("failed", "skipped", "error")


@dataclass
class LabReport:
    successes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    unexposed: list[str] = field(default_factory=list)


def test_lab(lab: Lab, options: Options) -> LabReport:
    spec, report = lab.spec, LabReport()
    if not spec.reference_path:
        raise GraderError(f"{spec.reference_directory} has no lab.py or lab.ipynb. Put the solution there.")
    report.unexposed = list(_list_unexposed_mistakes(lab, options))
    forms = [(id, form) for id, mistake in spec.descriptions.items() for form in mistake.list_forms()]
    mistake_ids = [id for id, _ in forms]
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        submissions = _write_submissions(lab, [form for _, form in forms], directory / "submissions")
        zipfile.ZipFile(io.BytesIO(build_student_wheel(lab, options))).extractall(directory / "site")
        expected_ids = dict(enumerate(mistake_ids))
        for origin, lab_argument, site in (
            ("the lab", spec.argument, None),
            ("the students' wheel", spec.name, directory / "site"),
        ):
            # A mistake's name does not depend on a training run. The two commands run concurrently, since
            # each spends its first seconds on imports, on one core.
            with (
                _start_grading(submissions[:2], lab_argument, "full", options, site) as get_full_results,
                _start_grading(submissions[2:], lab_argument, "quick", options, site) as get_quick_results,
            ):
                results = get_full_results() | get_quick_results()
            failures = [
                *_check_correct(results["reference"], "the reference"),
                *_check_template(results["template"]),
                *(
                    failure
                    for index, id in expected_ids.items()
                    for failure in _check_mistake(lab, id, results[f"{MISTAKE_PREFIX}{index}"])
                ),
            ]
            report.failures += [f"From {origin}: {failure}" for failure in failures]
            if failures:
                break
            score = f"{results['reference'].score:g} points"
            report.successes.append(
                f"From {origin}: the reference gets {score}, the template 0, "
                f"and each declared mistake ({len(set(expected_ids.values()))}) its name."
            )
            expected_ids = {
                index: id
                for index, id in enumerate(mistake_ids)
                if spec.descriptions[id].correct
                or any(
                    id in check.mistakes and not check.hidden
                    for check in results[f"{MISTAKE_PREFIX}{index}"].checks
                )
            }
    return report


def _write_submissions(lab: Lab, forms: Sequence[list[tuple[str, str]]], directory: Path) -> list[Path]:
    reference_path = lab.spec.reference_path
    assert reference_path
    paths = [
        directory / name
        for name in (
            "reference",
            "template",
            *(f"{MISTAKE_PREFIX}{index}" for index in range(len(forms))),
        )
    ]
    for path in (paths[0], *paths[2:]):
        shutil.copytree(reference_path.parent, path)
    for name, text in build_template_files(lab, "").items():
        (paths[1] / name).parent.mkdir(parents=True, exist_ok=True)
        (paths[1] / name).write_text(text, "utf-8")
    for form, path in zip(forms, paths[2:], strict=True):
        text = reference_path.read_text("utf-8-sig")
        is_notebook = reference_path.suffix == ".ipynb"
        notebook = json.loads(text) if is_notebook else {"cells": [{"cell_type": "code", "source": text}]}
        for cell in (cell for cell in notebook["cells"] if cell["cell_type"] == "code"):
            for old, new in form:
                cell["source"] = "".join(cell["source"]).replace("\r\n", "\n").replace(old, new)
        (path / reference_path.name).write_text(
            json.dumps(notebook) if is_notebook else notebook["cells"][0]["source"], "utf-8"
        )
    return paths


@contextlib.contextmanager
def _start_grading(
    paths: Sequence[Path], lab_argument: str, profile: str, options: Options, site: Path | None
) -> Iterator[Callable[[], dict[str, Result]]]:
    """Start the command as a user does, and yield a function that waits for its results, by student.

    With site, it runs the grader that is unpacked there. The command is killed on exit if it still runs.
    """
    if not paths:
        yield dict
        return
    environment = os.environ | (
        {"PYTHONPATH": os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH"))))}
        if site
        else {}
    )
    with (
        tempfile.TemporaryDirectory() as output_directory,
        tempfile.TemporaryFile("w+", errors="replace") as error_file,
    ):
        command = [
            sys.executable,
            "-P",
            "-m",
            "grader",
            "grade",
            *map(str, paths),
            "--lab",
            lab_argument,
            "--profile",
            profile,
            "--seed",
            "0",
            "--out",
            output_directory,
        ]
        command += ["--practice"] * options.practice + ["--unconfined"] * (not options.confined)
        command += [f"--data={path}" for path in options.data_directories[:1]]

        def wait_for_results() -> dict[str, Result]:
            process.wait()
            results = {
                path.parent.name: msgspec.json.decode(path.read_bytes(), type=Result)
                for path in Path(output_directory).glob("*/result.json")
            }
            if len(results) < len(paths):
                origin = (
                    "The lab does not run from the students' wheel, which has nothing of reference/"
                    if site
                    else "The lab does not run"
                )
                error_file.seek(0)
                raise GraderError(f"{origin}.\n{error_file.read().strip()}")
            return results

        with subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=error_file
        ) as process:
            try:
                yield wait_for_results
            finally:
                process.kill()


def _check_correct(result: Result, name: str) -> Iterator[str]:
    for check in result.checks:
        if check.status in LOST_STATUSES:
            yield f"{name} does not pass `{check.id}`. {check.message}\n{check.traceback}".strip()


def _check_template(result: Result) -> Iterator[str]:
    for check in result.checks:
        if check.score:
            yield (
                f"the template earns {check.score:g} points in `{check.id}`. "
                "Put solution markers around the code that it checks."
            )
        elif check.status == "error":
            yield f"`{check.id}` ends in an error on the template. {check.message}\n{check.traceback}".strip()


def _check_mistake(lab: Lab, id: str, result: Result) -> Iterator[str]:
    where = f"[{id}] in {lab.directory / 'mistakes.toml'}"
    names = {mistake for check in result.checks for mistake in check.mistakes}
    if lab.spec.descriptions[id].correct:
        yield from _check_correct(result, f"the equivalent form {where}")
    elif not (lost := [check for check in result.checks if check.status in LOST_STATUSES]):
        yield f"{where} passes every check. Add an input on which it changes the result."
    elif id not in names:
        outcome = f"is named {', '.join(sorted(names))}" if names else "gets no name"
        yield f"{where} {outcome}. Correct its edit, or add an input that tells it apart. {lost[0].message}"


def _list_unexposed_mistakes(lab: Lab, options: Options) -> Iterator[str]:
    """Yield the derived mistakes that change no scenario's result.

    Raises GraderError for a scenario that fails.
    """
    exposed: dict[tuple[SourceLocation | None, str, str], dict[object, bool]] = {}
    with (
        Session(lab.spec, replace(options, seed=0), load_fixtures=False) as session,
        ThreadPoolExecutor(session.max_workers) as pool,
    ):

        def record_scenario(declaration: Declaration) -> LiveRecording:
            recording = LiveRecording(session, declaration)
            recording.list_outcomes()  # the recording keeps them
            return recording

        for recording in pool.map(record_scenario, list_scenarios(lab)):
            expected = recording.get_baseline().drawn_bias.run.summary
            for mutation, summary in recording.list_outcomes():
                if mutation.detail and len(mutation.edits) < 2:
                    outcomes = exposed.setdefault(
                        (recording.locate_mutation(mutation), mutation.id, mutation.detail), {}
                    )
                    key = tuple(text for _, _, text in mutation.edits)
                    outcomes[key] = outcomes.get(key, False) or not (
                        summary and summary.sketch.matches(expected.sketch)
                    )
    for (location, id, detail), outcomes in sorted(
        exposed.items(), key=lambda item: (item[0][0].cell or 0, item[0][0].line) if item[0][0] else (0, 0)
    ):
        # One of the other axes is often the same axis, but a flag must show with both its values.
        if not (all if id == "argument-ignored" else any)(outcomes.values()):
            yield f"{id}{f' (reference/{location})' if location else ''}: {detail}"
