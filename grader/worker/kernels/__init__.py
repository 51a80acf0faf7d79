"""Faster equivalents of stock operations, patched in without changing the student's code.

Each kernel checks its preconditions and calls the stock operation where they do not hold.
"""

import sys

import torch.nn.functional as F

from grader.worker.kernels import (
    adjacency,
    aggregation,
    atoms,
    attention,
    deferred,
    dropout,
    gcn,
    gin,
    linear,
    memo,
    optimizers,
    row_operations,
)

deferred.HANDLERS.update(row_operations.HANDLERS)


def list_replacements(accelerate: bool = True) -> list[tuple[object, str, object]]:
    """Return an (owner, attribute name, kernel) tuple for each kernel, or for the dropout masks alone."""
    if not accelerate:
        return [*memo.REPLACEMENTS, (F, "dropout", dropout.dropout_eagerly)]
    modules = memo, deferred, linear, dropout, gcn, gin, attention, atoms, aggregation, adjacency, optimizers
    replacements = [replacement for module in modules for replacement in module.REPLACEMENTS]
    if package := sys.modules.get("torch_scatter"):
        replacements.append((package, "scatter", aggregation.wrap_torch_scatter(package.scatter)))
    return replacements


def install(accelerate: bool = True) -> None:
    """Patch in the kernels for the rest of this process. Call it before student code imports anything."""
    for owner, name, replacement in list_replacements(accelerate):
        setattr(owner, name, replacement)
