"""Whether a trial measured what was asked for, and what its reader should know.

A check is a module of this package that is named in `CHECKS`. It yields findings from any of:

- `check_traffic(traffic: GroupTraffic)`, for the measured group and for any background load, while the hosts
  are still as they were in the trial;
- `check_result(result: Result)`, once everything has been handed in. This also sees other tools' trials;
- `check_step(groups: Sequence[Group])`, for what shows only over all the groups of one step of a pattern. The
  other two see each of its edges as a trial.
"""

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from socklab.checks.subjects import GroupTraffic, Result, has_failed
from socklab.hosts import Host
from socklab.measurement.endpoints import Group
from socklab.measurement.traffic_row import typed
from socklab.results.findings import Finding
from socklab.results.trial import Row

CHECKS = (
    "path_taken",
    "interface_unused",
    "above_link_speed",
    "kernel_limits",
    "cpu_time",
    "delivery",
    "socket_options",
    "resumption",
    "stamps",
    "cpu_layout",
    "common_span",
    "agent_warnings",
    "private_link",
    "noise",
    # These explain the failures that came before them.
    "rsocket_failures",
    "packet_size",
    "unreachable",
)
"""Findings are reported in this order."""


def of_traffic(groups: Sequence[Group[Host]], rows: list[Row], earlier: list[Finding]) -> list[Finding]:
    """`rows` has the figures of each group, and `earlier` what was found while the trial ran."""
    found: list[Finding] = []
    for check in _each("check_traffic"):
        for group, row in zip(groups, rows, strict=True):
            traffic = GroupTraffic(group, typed(row), groups, not has_failed(earlier), [*earlier, *found])
            found += check(traffic) if traffic.is_measured else map(_of_background, check(traffic))
    return found


def of_step(edges: Sequence[Sequence[Group[Host]]]) -> list[Finding]:
    groups = [group for own in edges for group in own]
    return [finding for check in _each("check_step") for finding in check(groups)]


def of_result(result: Result) -> list[Finding]:
    return [finding for check in _each("check_result") for finding in check(result)]


def _each(function: str) -> list[Callable[[Any], Iterable[Finding]]]:
    modules = (importlib.import_module(f"{__name__}.{name}") for name in CHECKS)
    return [getattr(module, function) for module in modules if hasattr(module, function)]


def _of_background(finding: Finding) -> Finding:
    """The endpoints of a background load carry the word in their names, and it is said only once."""
    if finding.severity in ("hint", "warning"):
        return finding
    return replace(finding, cause=f"background: {finding.cause.removeprefix('background ')}")
