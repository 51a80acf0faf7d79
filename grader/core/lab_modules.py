"""Finds the installed labs, and imports a lab's modules from any directory."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from grader.core.files import PACKAGE_DIRECTORY, REFERENCE_DIRECTORY

INSTALLED_LABS_DIRECTORY = PACKAGE_DIRECTORY / "labs"


def list_installed_labs() -> list[str]:
    return sorted(path.parent.name for path in INSTALLED_LABS_DIRECTORY.glob("*/lab.toml"))


def resolve_lab_directory(name: str) -> Path:
    """Return the directory of the installed lab `name`, or else `name` as an absolute path."""
    return INSTALLED_LABS_DIRECTORY / name if name in list_installed_labs() else Path(name).resolve()


def get_reference_directory(lab_directory: Path) -> Path:
    is_installed = lab_directory.parent == INSTALLED_LABS_DIRECTORY
    return REFERENCE_DIRECTORY / lab_directory.name if is_installed else lab_directory / "reference"


def import_lab_module(directory: Path, module_name: str) -> ModuleType | None:
    """Import module_name of the lab in directory as grader.labs.LAB.module_name, if the lab has it."""
    if not any((directory / file).is_file() for file in (f"{module_name}.py", f"{module_name}/__init__.py")):
        return None
    package_name = f"grader.labs.{directory.name.replace('.', '_')}"
    package = sys.modules.setdefault(package_name, ModuleType(package_name))
    package.__path__ = [str(directory)]
    return importlib.import_module(f"{package_name}.{module_name}")
