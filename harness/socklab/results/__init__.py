"""Stored runs: what a trial leaves behind, and how it is written and read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from socklab.results.stored import StoredRun
    from socklab.results.writer import RunWriter

__all__ = ["RunWriter", "StoredRun"]

_HOMES = {"RunWriter": "writer", "StoredRun": "stored"}


def __getattr__(name: str) -> Any:
    """Loads pandas and Arrow only for those who need them: `results.metrics` alone stays light."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
