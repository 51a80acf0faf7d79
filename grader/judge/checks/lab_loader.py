"""Assembles a lab from its directory: definition.py, scenarios.py and the written questions."""

import dataclasses
import traceback
from pathlib import Path

from grader.core.errors import GraderError
from grader.core.lab_modules import (
    INSTALLED_LABS_DIRECTORY,
    get_reference_directory,
    import_lab_module,
    list_installed_labs,
    resolve_lab_directory,
)
from grader.core.notebook_template import Question, cut_notebook
from grader.judge.checks.load import load
from grader.judge.checks.questions import questions
from grader.judge.checks.scenarios.check import create_scenario_check
from grader.judge.checks.scenarios.declarations import FILENAME, TargetOptions, read_declarations
from grader.judge.checks.scenarios.targets import create_target
from grader.judge.engine.check import Check
from grader.judge.engine.lab import Lab
from grader.judge.engine.materials import read_reference
from grader.judge.engine.settings import LabFile
from grader.judge.engine.spec import find_reference, read_toml

DEFAULT_POINTS = 1.0
SCENARIO_PART, QUESTION_PART = "Your code", "Written answers"


def load_lab(name: str) -> Lab:
    """Load an installed lab by its name, or else the lab in the directory `name`."""
    directory = resolve_lab_directory(name)
    definition = _import_definition(directory)
    if not definition and not (directory / FILENAME).is_file():
        raise GraderError(
            f"There is no lab called {name!r}, and no such directory with a {FILENAME}, "
            "or whose definition.py sets LAB. "
            f"The labs are: {', '.join(list_installed_labs())}."
        )
    if (
        (directory / FILENAME).is_file()
        and directory.parent != INSTALLED_LABS_DIRECTORY
        and not find_reference(directory / "reference")
    ):
        raise GraderError(
            f"{directory / FILENAME} needs a solution to compare with. "
            f"Save it as {directory / 'reference'}/lab.py or lab.ipynb."
        )
    lab = _add_declarations(definition or Lab(str(directory / FILENAME), code=[], parts={}), directory)
    lab.validate()
    _validate_edits(lab)
    return lab


def _validate_edits(lab: Lab) -> None:
    """Each `replace` of mistakes.toml must fit the reference, or its mistake would go unnamed."""
    edits = [
        (id, old)
        for id, mistake in lab.spec.descriptions.items()
        for form in mistake.list_forms()
        for old, _ in form
    ]
    if not edits or not (reference := lab.spec.reference_path):
        return
    statements, path = list(read_reference(lab.spec).iterate_statements()), lab.directory / "mistakes.toml"
    for id, old in edits:
        if not old or not any(old in statement.text for statement in statements):
            line = path.read_text("utf-8-sig").partition(f"[{id}]")[0].count("\n") + 1
            raise GraderError(
                f"{path}, line {line}: [{id}] replaces {old!r}, which no statement of {reference} "
                "holds. Copy the text exactly, from within one definition."
            )


def _import_definition(directory: Path) -> Lab | None:
    try:
        module = import_lab_module(directory, "definition")
    except GraderError:
        raise
    except Exception as error:
        cause = "".join(traceback.format_exception(error, limit=-2))
        raise GraderError(f"The lab in {directory} does not load.\n{cause}") from error
    if module and not isinstance(getattr(module, "LAB", None), Lab):
        raise GraderError(
            f"{directory / 'definition.py'} does not set LAB. Write `LAB = Lab(__file__, ...)`."
        )
    return module.LAB if module else None


def _add_declarations(lab: Lab, directory: Path) -> Lab:
    """Add the scenarios, targets and questions. A string in lab.parts places the one with that id."""
    declarations, experiments = read_declarations(directory), list(lab.experiments)
    added: list[tuple[str, Check]] = []
    defined_ids = {check.id for part in lab.parts.values() for check in part if isinstance(check, Check)}
    for declaration in declarations:
        if isinstance(declaration.options, TargetOptions):
            experiments.append(target := create_target(declaration, declaration.options, directory))
            added.append((declaration.options.part or SCENARIO_PART, target.check))
        elif declaration.check_id not in defined_ids:  # otherwise that check runs the scenario
            added.append((declaration.options.part or SCENARIO_PART, create_scenario_check(declaration)))
    written = _read_questions(directory)
    for key, question in written.items():
        (check,) = questions(**{key: question.prompt})
        if check.id not in defined_ids:
            added.append((QUESTION_PART, dataclasses.replace(check, points=question.points)))
    added = [
        (part, dataclasses.replace(check, points=DEFAULT_POINTS if check.points is None else check.points))
        for part, check in added
    ]
    by_id, placed_ids = (
        {check.id: check for _, check in added},
        {item for part in lab.parts.values() for item in part if isinstance(item, str)},
    )
    parts: dict[str, list[Check | str | None]] = (
        {} if not declarations or "load" in defined_ids else {"Your file": [load]}
    )
    for heading, items in lab.parts.items():
        parts.setdefault(heading, []).extend(
            by_id.get(item, item) if isinstance(item, str) else item for item in items
        )
    for heading, check in added:
        if check.id not in placed_ids:
            parts.setdefault(heading, []).append(check)
    declared_names = {signature.partition("(")[0].strip() for signature in lab.code}
    names = dict.fromkeys(
        name for declaration in declarations for name in declaration.used_names if name not in declared_names
    )
    label_files = [
        item.options.labels.partition(":")[0]
        for item in declarations
        if isinstance(item.options, TargetOptions)
    ]
    prompts = {key: question.prompt for key, question in written.items()}
    return dataclasses.replace(
        lab,
        parts=parts,
        code=[*lab.code, *names],
        experiments=experiments,
        label_files=label_files,
        markdown_prompts=prompts,
    )


def _read_questions(directory: Path) -> dict[str, Question]:
    reference = find_reference(get_reference_directory(directory))
    found = cut_notebook(reference).questions if reference and reference.suffix == ".ipynb" else {}
    return found | {
        key: Question(prompt) for key, prompt in read_toml(directory / "lab.toml", LabFile).questions.items()
    }
