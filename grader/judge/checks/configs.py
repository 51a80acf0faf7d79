"""Reads the student's CONFIGS, REPORTED and ANSWERS, and validates an entry of CONFIGS."""

import ast
import math
from dataclasses import dataclass
from typing import Any

from grader.judge.engine.findings import Fault, Mistake
from grader.judge.engine.student import Student
from grader.protocol.declarations import read_global
from grader.protocol.records import ConfigSource, ValueRecord

POOLS = ("mean", "add", "max")
INTEGER_MAXIMA = {"hidden_dim": 2048, "num_layers": 64, "epochs": 100_000, "k": 256, "batch_size": 4096}
MAX_DISPLAY_LENGTH = 80


@dataclass(frozen=True)
class Config:
    values: dict[str, Any]  # the settings that the grader itself needs
    source: ConfigSource
    shown: dict[str, str]

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Config":
        return cls(values, repr(values), {name: repr(value) for name, value in values.items()})

    @property
    def uses(self) -> tuple[str, ...]:
        return () if isinstance(self.source, str) else ("CONFIGS",)

    def scale_epochs(self, share: float) -> "Config":
        """Return these settings with share of their epochs, or unchanged if the worker reads them by key."""
        if not (isinstance(self.source, str) and isinstance(self.values.get("epochs"), int)):
            return self
        override = {"epochs": math.ceil(share * self.values["epochs"])}
        return Config(self.values | override, repr(ast.literal_eval(self.source) | override), self.shown)


def read_dictionary(student: Student, name: str) -> dict[str, ValueRecord]:
    """Return the entries of CONFIGS, REPORTED or ANSWERS. Only for CONFIGS may an experiment run."""
    program = student.build_program([name], run_experiments=name == "CONFIGS")
    value = student.run(read_global(name), program)
    if value.entries is None:
        raise Mistake(
            "wrong-signature", f"`{name}` is not a dictionary.", student.submission.locate_definition(name)
        )
    return value.entries


def get_config(student: Student, key: str, fill_gaps: bool = False) -> Config:
    """Return CONFIGS[key], which needs the keys of [textbook]. Raises a Fault if it is invalid."""
    entry = student.once(read_dictionary, "CONFIGS").get(key)
    location, textbook = (
        student.submission.locate_definition("CONFIGS"),
        student.materials.settings.textbook[key],
    )
    if entry is None or entry.entries is None:
        raise Fault(
            f'`CONFIGS["{key}"]` is missing, or is not a dictionary.', location, "Settings are missing"
        )
    settings = {name: value.primitive for name, value in entry.entries.items()}
    display_values = {name: value.text[:MAX_DISPLAY_LENGTH] for name, value in entry.entries.items()}
    if fill_gaps:
        settings, display_values = textbook | settings, Config.of(textbook).shown | display_values
    if settings.get("pool") == "sum":
        settings["pool"] = "add"
    values = {
        name: settings.get(name)
        for name in (*textbook, "weight_decay")
        if name != "weight_decay" or name in settings
    }
    for name, value in values.items():
        if requirement := _find_unmet_requirement(name, value):
            actual = f"is {display_values[name]}" if name in display_values else "is missing"
            raise Fault(
                f'`CONFIGS["{key}"]["{name}"]` {actual}, and must be {requirement}.',
                location,
                "A setting is not usable",
            )
    return Config(values, entry.text if entry.is_literal else (key,), display_values)


def get_config_or_default(student: Student, key: str, fill_gaps: bool = False) -> Config:
    """Return CONFIGS[key], or the textbook's settings if it is invalid, so that a check can still run."""
    try:
        return get_config(student, key, fill_gaps)
    except Fault:
        return Config.of(student.materials.settings.textbook[key])


def _find_unmet_requirement(name: str, value: Any) -> str | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if name in INTEGER_MAXIMA:
        is_valid = is_number and isinstance(value, int) and 1 <= value <= INTEGER_MAXIMA[name]
        return None if is_valid else f"a whole number from 1 to {INTEGER_MAXIMA[name]:,}"
    if name == "pool":
        return None if value in POOLS else 'one of "mean", "add" and "max"'
    if name == "dropout":
        return None if is_number and 0 <= value < 1 else "a number from 0 to below 1"
    return None if is_number and value >= 0 else "a number that is not negative"
