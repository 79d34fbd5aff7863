"""The result of one trial."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Required, TypedDict

import numpy as np
import numpy.typing as npt

from socklab.results.histogram import Histogram

Status = Literal["ok", "degraded", "failed", "unsupported"]
Severity = Literal["unsupported", "failed", "degraded", "hint", "warning"]
"""The first three set a trial's status. A hint is a likely cause of a failure, and joins its reason."""
Row = dict[str, Any]
Columns = dict[str, npt.NDArray[np.generic]]


class TrialWarning(TypedDict):
    """An entry of a trial's `warnings`."""

    code: str
    cause: str
    remedy: str


class StoredFinding(TrialWarning):
    """An entry of a trial's `findings`. Read them with `findings.findings_of`."""

    severity: Severity


class SlicePair(TypedDict):
    """An entry of a trial's `slice_pairs`, which has one for each case that it took turns with."""

    ratio: float
    """The median, over the passes, of its slice's median round trip divided by the other's."""
    excess: float
    """The share of its messages that are slower than `ratio` times the other's median, less the one half."""


class TrialRow(TypedDict, total=False):
    """A trial's row as it is read back, with the columns that code looks up by name.

    The row has many more. Look up a metric with `number`, and a setting with `cell`.
    """

    run: str
    scenario: str
    trial: int
    case: Required[str]
    case_id: str
    repetition: Required[int]
    started: str
    status: Required[Status]
    reason: str | None
    warnings: list[TrialWarning] | None
    findings: list[StoredFinding] | None
    workload: str
    retries: int | None
    wall_ns: int | None
    timeout_ns: int | None
    elapsed_ns: int | None
    sent: int | None
    received: int | None
    late: int | None
    slices: int | None
    baseline_figures: dict[str, float] | None
    slice_pairs: dict[str, SlicePair] | None
    limited_by: str | None
    stamp_source: str | None
    replies: dict[str, int] | None


def cell(row: TrialRow, column: str) -> Any:
    """The value of a column whose name is known only at run time, or None if the row lacks it."""
    return row.get(column)


def number(row: TrialRow, column: str) -> float | None:
    """The value of a column if it is a finite number, and otherwise None."""
    value = row.get(column)
    return value if isinstance(value, (float, int)) and math.isfinite(value) else None


@dataclass
class Trial:
    """One repetition of one case. Rows hold JSON values, with None for what was not measured."""

    row: Row
    roles: list[Row] = field(default_factory=list)
    threads: list[Row] = field(default_factory=list)
    histograms: dict[str, Histogram] = field(default_factory=dict)
    samples: Columns = field(default_factory=dict)
    series: Columns = field(default_factory=dict)
    edges: list[Row] = field(default_factory=list)
    requests: list[Row] = field(default_factory=list)
    stacks: list[Row] = field(default_factory=list)
    intruders: list[Row] = field(default_factory=list)
