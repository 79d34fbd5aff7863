"""Puts a trial together from what its agents reported."""

import dataclasses
from collections.abc import Sequence

from socklab.hosts import Host
from socklab.hosts.network_counters import of_interfaces
from socklab.measurement import spans
from socklab.measurement.endpoints import Endpoint, Group, results_of, threads_of
from socklab.measurement.fault import Fault, status_of
from socklab.measurement.traffic import Selection, fairness
from socklab.results.metrics import BY_COLUMN
from socklab.results.trial import Row, Trial, TrialWarning
from socklab.trial import (
    checks,
    cost,
    counters,
    link_speed,
    machine,
    program_cpu,
    programs,
    rdma,
    route,
    samples,
    timestamps,
)
from socklab.trial.interfaces import interfaces_in_use
from socklab.workloads import workload_of

_OF_BACKGROUND = [name.removeprefix("background_") for name in BY_COLUMN if name.startswith("background_")]


def assemble(groups: list[Group[Host]], faults: list[Fault], flaws: Sequence[Fault] = ()) -> Trial:
    """Everything but the case's own columns. A failed trial keeps whatever was counted.

    `faults` broke the trial off. `flaws` did not, and count like those that the checks find.
    """
    measured, *loads = groups
    workload, trial = workload_of(measured), _figures(measured)
    found = [] if faults else [*checks.find_faults(measured, trial.row), *flaws]
    trial.row |= workload.diagnosis(measured, trial.row, None if faults else found)
    for load in loads:
        beside = _figures(load)
        found += [] if faults else map(_of_background, checks.find_faults(load, beside.row))
        trial.row |= {f"background_{key}": beside.row.get(key) for key in _OF_BACKGROUND}
        trial.roles += beside.roles
        trial.threads += beside.threads
    if results_of(measured.agents):
        trial.samples = samples.raw_samples(measured)
        if measured.settings.timestamps:
            timestamps.add_stages(measured, trial)
            found += [] if faults else timestamps.find_faults(measured, trial.row)
        trial.series = samples.time_series(measured, workload.observed_ns(measured, trial.row))
        if not workload.one_way:
            kept = len(trial.samples.get("rtt_ns", ()))
            trial.row |= {"samples_kept": kept, "samples_total": trial.row["received"] or 0}
    faults = route.diagnosed(groups, rdma.diagnosed(groups, faults) + found)
    status, reason = status_of(faults)
    warnings = [warning for fault in faults if fault.status == status for warning in fault.warnings()]
    if status == "unsupported":
        warnings = warnings[:1]
    else:
        warnings += [*checks.find_warnings(groups, trial.row), *timestamps.find_warnings(measured, trial.row)]
    unique = list({tuple(warning.values()): warning for warning in warnings}.values())
    trial.row = {"status": status, "reason": reason, "warnings": unique} | trial.row
    return trial


def add_findings(trial: Trial, faults: list[Fault], warnings: list[TrialWarning]) -> None:
    """Adds what became known only after the trial was put together."""
    row = trial.row
    if faults and row["status"] != "unsupported":
        earlier = [Fault(row["status"], row["reason"])] if row["reason"] else []
        row["status"], row["reason"] = status_of([*faults, *earlier])
        warnings = [
            *(each for fault in faults if fault.status == row["status"] for each in fault.warnings()),
            *warnings,
        ]
    row["warnings"] = [*row["warnings"], *warnings]


def _of_background(fault: Fault) -> Fault:
    named = fault.reason.startswith("background")
    return fault if named else dataclasses.replace(fault, reason=f"background: {fault.reason}")


def _figures(group: Group[Host]) -> Trial:
    kernels = [endpoint.host.kernel_id for endpoint in group.endpoints]
    traffic = workload_of(group).measure(Selection(group))
    row = _placed(group) | {"shared_kernel": len(set(kernels)) < len(kernels)} | traffic.row
    if group.receivers[0].is_running and not row["shared_kernel"]:
        row["shared_kernel"] = None
    for sender in group.senders if group.settings.request and row["received"] else ():
        sender.settings.response_size = round(row["bytes_received"] / row["received"])
    # The hop from the senders is the one that the row's `transport` labels.
    paths = {p.result.head["evidence"]["path"] for p in group.agents if p.result and p.role != "backend"}
    row["path"] = paths.pop() if len(paths) == 1 else None
    if results_of(group.agents):
        row["warmed_ns"] = max(filter(None, map(spans.warmed_ns, group.endpoints)), default=None)
        row["slices"] = max(1, *(result.head["slices"] for result in results_of(group.endpoints)))
        row["strays"] = sum(_strays(endpoint) or 0 for endpoint in group.endpoints)
        row |= cost.dequeue_columns(threads_of(group.receivers))
    if len(group.senders) > 1:
        counts = [
            workload_of(group).measure(Selection(group, each)).row["received"] for each in group.senders
        ]
        row["fairness"] = None if None in counts else fairness(counts)
    row |= workload_of(group).columns(group, row)
    if "link_share" in row:
        row["link_share"] = link_speed.link_share(group, row["messages_per_s"])
    row |= rdma.columns(group)
    program_cpu.count_costs(group, row)
    costs: dict[Endpoint, Row] = {
        endpoint: cost.endpoint_cost(group, endpoint, row) for endpoint in group.endpoints
    }
    row |= cost.cost_columns(group, row, costs)
    row |= machine.columns(group, row)
    return Trial(
        row,
        roles=[
            _key(endpoint) | _role(group, endpoint, traffic.row) | costs[endpoint]
            for endpoint in group.endpoints
        ],
        threads=[
            _key(endpoint) | thread for endpoint in group.endpoints for thread in cost.thread_rows(endpoint)
        ],
        histograms=traffic.histograms,
    )


def _placed(group: Group[Host]) -> Row:
    row: Row = {}
    for role in dict.fromkeys(endpoint.role for endpoint in group.endpoints):
        endpoints = [endpoint for endpoint in group.endpoints if endpoint.role == role]
        row[f"{role}_host"] = ",".join(endpoint.host.name for endpoint in endpoints)
        if not endpoints[0].program:
            row[f"{role}_launcher"] = ",".join(
                dict.fromkeys(endpoint.host.launcher for endpoint in endpoints)
            )
        if endpoints[0].sized:
            row[f"{role}_threads"] = endpoints[0].settings.threads
    return row


def _key(endpoint: Endpoint[Host]) -> Row:
    return {
        "role": f"background_{endpoint.role}" if endpoint.background else endpoint.role,
        "index": endpoint.index,
    }


def _strays(endpoint: Endpoint[Host]) -> int | None:
    if endpoint.result is None:
        return None
    return int(
        endpoint.result.head["evidence"].get("strays", 0) + sum(t["strays"] for t in endpoint.result.threads)
    )


def _role(group: Group[Host], endpoint: Endpoint[Host], total: Row) -> Row:
    """The traffic that this agent took part in, and what was in effect for it."""
    workload = workload_of(group)
    row: Row = {
        "host": endpoint.host.name,
        "launcher": endpoint.host.launcher,
        "kernel_id": endpoint.host.kernel_id,
    }
    row |= {"cpus": endpoint.cpus or None, "threads": endpoint.settings.threads, "options": endpoint.options}
    row |= route.role_columns(group, endpoint) | machine.role_columns(group, endpoint)
    row |= counters.role_columns(group, endpoint)
    if shared := row.get("shared_counters"):
        row["shared_counters"] = of_interfaces(shared, interfaces_in_use(group, endpoint.host))
    if endpoint.program:
        return row | {"launcher": None, "threads": None} | programs.role_columns(endpoint)
    if endpoint.role == "sender":
        row |= (
            workload.measure_part(Selection(group, sender=endpoint), total)
            if len(group.senders) > 1
            else total
        )
    elif endpoint.role == "receiver":
        row |= (
            workload.measure_part(Selection(group, receiver=endpoint), total)
            if len(group.receivers) > 1
            else total
        )
    if endpoint.result:
        threads = endpoint.result.threads
        names = dict.fromkeys(name for thread in threads for name in thread["counters"])
        counted = {name: sum(thread["counters"].get(name, 0) for thread in threads) for name in names}
        if endpoint.settings.request:
            counted["reconnects"] = sum(thread["server"]["reconnects"] for thread in threads)
        evidence = {
            key: value for key, value in endpoint.result.head["evidence"].items() if key != "warnings"
        }
        if "backend_evidence" in endpoint.result.head:
            evidence["backend"] = endpoint.result.head["backend_evidence"]
        row |= {
            "strays": _strays(endpoint),
            "features": threads[0]["features"],
            "evidence": evidence | counted,
        }
        if not workload.one_way and endpoint.role != "sender":
            row["answered"] = sum(thread["answered"] for thread in threads)
    return row
