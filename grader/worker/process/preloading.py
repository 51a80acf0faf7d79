"""Imports libraries in the fork server, so that their import time is paid once and not by every worker."""

import contextlib
import gc
import importlib
import importlib.util
import sys
from typing import Any

from grader.protocol.libraries import ON_DEMAND_LIBRARIES


def import_libraries(library_mask: int) -> None:
    """Import each library of ON_DEMAND whose bit is set in library_mask."""
    for name in (name for bit, name in enumerate(ON_DEMAND_LIBRARIES) if library_mask >> bit & 1):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
        gc.freeze()


def import_pyg_without_pandas() -> None:
    """PyG's optional import of pandas serves only its LLM utilities. pandas stays an on-demand library."""
    sys.modules["pandas"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("torch_geometric")
    finally:
        del sys.modules["pandas"]


def patch_ogb_imports() -> None:
    """Keep ogb offline, and let its atom encoder be imported without pandas and scikit-learn."""
    # Otherwise ogb starts a thread that checks online for a newer version.
    sys.modules["outdated"] = None  # type: ignore[assignment]
    spec: Any = importlib.util.find_spec("ogb.graphproppred")
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    def finish_importing(name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        del vars(package)["__getattr__"]
        spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = finish_importing
    vars(sys.modules["ogb"])["graphproppred"] = package
