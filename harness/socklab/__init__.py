"""A socket performance lab: latency, jitter, loss and CPU cost that can be trusted.

The names in `__all__` are the public API. They load on first use, which keeps the command line and
the pytest plugin quick to start.
"""

import importlib
from typing import TYPE_CHECKING, Any

from socklab.errors import BudgetError, Error, HostError, InputError, StoreError

if TYPE_CHECKING:
    from socklab.api.bisecting import bisect
    from socklab.api.comparing import Comparison, compare
    from socklab.api.running import run
    from socklab.api.runs import Run, load
    from socklab.api.trends import change_points, history, plot_trend
    from socklab.scenario import Scenario

__version__ = "0.2.0"
__all__ = [
    "BudgetError",
    "Comparison",
    "Error",
    "HostError",
    "InputError",
    "Run",
    "Scenario",
    "StoreError",
    "bisect",
    "change_points",
    "compare",
    "history",
    "load",
    "plot_trend",
    "run",
]

_HOMES = {
    "Comparison": "api.comparing",
    "Run": "api.runs",
    "Scenario": "scenario",
    "bisect": "api.bisecting",
    "change_points": "api.trends",
    "compare": "api.comparing",
    "history": "api.trends",
    "load": "api.runs",
    "plot_trend": "api.trends",
    "run": "api.running",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'socklab' has no attribute '{name}'")
    return getattr(importlib.import_module(f"socklab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
