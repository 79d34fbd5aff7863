"""The sentence that says what TLS costs the serving side, for a run that has cases with and without it."""

from collections.abc import Iterator

from socklab.analysis.summary import CaseSummary, Summary
from socklab.report.fields import by_workload
from socklab.report.wording import listed
from socklab.results.units import show
from socklab.scenario.stored_keys import keys_by_column
from socklab.workloads import WORKLOADS

_MAY_TURN_TLS_ON = {"tls", "command", "address", "vars", "env"}
"""Parts of the keys in which the two cases may differ."""


def tls_cost(summary: Summary) -> list[str]:
    """Empty unless some workload with replies has just two cases, which differ in TLS."""
    if not any(case.setting("tls") for case in summary.cases):
        return []
    parts: dict[str, list[str]] = {}
    for plain, secured in _pairs(summary):
        role, name = ("proxy", "proxy") if plain.setting("proxy") else ("receiver", "server")
        without, with_tls = (case.figure(f"{role}_cpu_per_message_ns") for case in (plain, secured))
        if without and with_tls:
            unit = "request" if WORKLOADS[plain.workload].keeps_connections else "connection"
            cost = f"{show(with_tls, 'ns')} for each {unit} ({show(without, 'ns')} without)"
            parts.setdefault(name, []).append(cost)
    return [f"with TLS, the {name}'s CPU time is {listed(costs)}" for name, costs in parts.items()]


def _pairs(summary: Summary) -> Iterator[tuple[CaseSummary, CaseSummary]]:
    keys = keys_by_column([summary.run.manifest["scenario"]])
    others = [column for column, key in keys.items() if _MAY_TURN_TLS_ON.isdisjoint(key.split("."))]
    for workload, cases in by_workload(summary.cases).items():
        if len(cases) != 2 or workload not in WORKLOADS or WORKLOADS[workload].one_way:
            continue
        plain, secured = sorted(cases, key=lambda case: bool(case.setting("tls")))
        alike = all(plain.setting(column) == secured.setting(column) for column in others)
        if alike and secured.setting("tls") and not plain.setting("tls"):
            yield plain, secured
