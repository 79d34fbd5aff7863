"""Puts the figures of a trial together: its own row, and a row for each role and thread."""

from socklab.figures import cost, counters, kernel_share, link_speed, samples, timestamps, tls
from socklab.figures.cpu_use import cpu_uses
from socklab.figures.hops import ends, path_mtu
from socklab.figures.interfaces import interface_of, interfaces_in_use
from socklab.hosts import Host
from socklab.hosts.facts.network_counters import of_interfaces
from socklab.measurement import spans
from socklab.measurement.endpoints import Edge, Endpoint, Group, results_of, threads_of
from socklab.measurement.mix import add_requests
from socklab.measurement.traffic import Selection, fairness
from socklab.measurement.traffic_row import typed
from socklab.results.edges import edge_row
from socklab.results.metrics import BY_COLUMN
from socklab.results.trial import Row, Trial
from socklab.workloads import workload_of

_OF_BACKGROUND = [name.removeprefix("background_") for name in BY_COLUMN if name.startswith("background_")]


def figures_of(group: Group[Host]) -> Trial:
    kernels = [endpoint.host.kernel_id for endpoint in group.endpoints]
    traffic = workload_of(group).measure(Selection(group))
    row = placed(group) | {"shared_kernel": len(set(kernels)) < len(kernels)} | traffic.row
    if group.receivers[0].is_running and not row["shared_kernel"]:
        row["shared_kernel"] = None
    for sender in group.senders if group.settings.has_requests and row["received"] else ():
        sender.settings.response_size = round(row["bytes_received"] / row["received"])
    # The hop from the senders is the one that the row's `transport` labels.
    paths = {p.result.head["evidence"]["path"] for p in group.agents if p.result and p.role != "backend"}
    row["path"] = paths.pop() if len(paths) == 1 else None
    if results_of(group.agents):
        row["warmed_ns"] = max(filter(None, map(spans.warmed_ns, group.endpoints)), default=None)
        row["slices"] = max(1, *(result.head["slices"] for result in results_of(group.endpoints)))
        row["strays"] = sum(_strays(endpoint) or 0 for endpoint in group.endpoints)
        row |= cost.dequeue_columns(threads_of(group.receivers))
    own = {each: _of_agent(group, each, traffic.row) for each in group.agents}
    own |= {each: of_program(each) for each in group.programs}
    if len(group.senders) > 1:
        counts = [own[each]["received"] for each in group.senders]
        row["fairness"] = None if None in counts else fairness(counts)
    row |= workload_of(group).columns(group, typed(row))
    if "link_share" in row:
        row["link_share"] = link_speed.link_share(group, row["messages_per_s"])
    row |= kernel_share.columns(group)
    row |= tls.columns(group, row)
    uses = cpu_uses(group, typed(row))
    costs: dict[Endpoint, Row] = {
        endpoint: cost.endpoint_cost(group, endpoint, typed(row), uses) for endpoint in group.endpoints
    }
    row |= cost.cost_columns(group, typed(row), costs, uses)
    trial = Trial(
        row,
        roles=[_key(each) | _role(group, each) | own[each] | costs[each] for each in group.endpoints],
        threads=[
            _key(endpoint) | thread for endpoint in group.agents for thread in cost.thread_rows(endpoint)
        ],
        histograms=traffic.histograms,
        edges=[_of_edge(group, edge, row) for edge in group.edges],
    )
    add_requests(group, trial)
    return trial


def add_samples(group: Group[Host], trial: Trial) -> None:
    """The raw samples, the stages and the time series, which only the measured group has."""
    if not results_of(group.agents):
        return
    workload = workload_of(group)
    trial.samples = samples.raw_samples(group)
    if group.settings.timestamps:
        timestamps.add_stages(group, trial)
    trial.series = samples.time_series(group, workload.observed_ns(group, typed(trial.row)))
    if len(group.senders) > 1 and len(group.receivers) == 1:
        for sender, edge in zip(group.senders, trial.edges, strict=False):
            edge |= samples.edge_series(samples.series_of_sender(group, sender, trial.series))
    if not workload.one_way:
        kept = len(trial.samples.get("rtt_ns", ()))
        trial.row |= {"samples_kept": kept, "samples_total": trial.row["received"] or 0}


def background_columns(load: Row) -> Row:
    return {f"background_{key}": load.get(key) for key in _OF_BACKGROUND}


def with_background(trial: Trial, *loads: Trial) -> Trial:
    for load in loads:
        trial.row |= background_columns(load.row)
        trial.roles += load.roles
        trial.threads += load.threads
        trial.edges += load.edges
    return trial


def placed(group: Group[Host]) -> Row:
    row: Row = {}
    for role in dict.fromkeys(endpoint.role for endpoint in group.endpoints):
        endpoints = [endpoint for endpoint in group.endpoints if endpoint.role == role]
        row[f"{role}_host"] = ",".join(endpoint.host.name for endpoint in endpoints)
        if launchers := dict.fromkeys(each.host.launcher for each in group.agents if each.role == role):
            row[f"{role}_launcher"] = ",".join(launchers)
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


def _role(group: Group[Host], endpoint: Endpoint[Host]) -> Row:
    """What was in effect for it. A front tier's second hop is in the `route` of its evidence."""
    row: Row = {"host": endpoint.host.name, "launcher": None, "kernel_id": endpoint.host.kernel_id}
    row |= {"cpus": endpoint.cpus or None, "threads": None, "options": _options_at_end(endpoint)}
    end = next(
        (it for it in ends(group) if it.endpoint is endpoint and it.settings is endpoint.settings), None
    )
    row |= {"interface": end and interface_of(end), "path_mtu": end and path_mtu(end)}
    if endpoint.result:
        shared = counters.shared_counters(group, endpoint)
        row["own_counters"] = None
        row["shared_counters"] = shared and of_interfaces(shared, interfaces_in_use(group, endpoint.host))
    return row


def _options_at_end(endpoint: Endpoint) -> Row:
    """TCP grows a buffer whose size nobody set."""
    options = dict(endpoint.options)
    at_end = (endpoint.result.head.get("options_after") if endpoint.result else None) or {}
    for name in ("send_buffer", "recv_buffer"):
        if name in options and name in at_end and options[name]["requested"] is None:
            sizes = {"effective": at_end[name]["effective"], "initial": options[name]["effective"]}
            options[name] = options[name] | sizes
    return options


def _part(
    group: Group[Host], total: Row, sender: Endpoint | None = None, receiver: Endpoint | None = None
) -> Row:
    """The traffic of one sender, of one receiver, or between the two. The only one of its role has it all."""
    sender = sender if len(group.senders) > 1 else None
    receiver = receiver if len(group.receivers) > 1 else None
    if not (sender or receiver):
        return total
    return workload_of(group).measure_part(Selection(group, sender, receiver), total)


def _of_edge(group: Group[Host], edge: Edge, total: Row) -> Row:
    client, server = (None if end.is_running else end.host.name for end in (edge.client, edge.server))
    if edge.client not in group.senders:  # a front tier times its calls, and nothing counts behind a proxy
        return edge_row(edge.label, client, server, total, f"{edge.label}_")
    return edge_row(edge.label, client, server, _part(group, total, edge.client, edge.server))


def of_program(endpoint: Endpoint[Host]) -> Row:
    if endpoint.result is None:
        return {}
    report = endpoint.result.head["program"]
    record = {"key": endpoint.title, "command": report["command"], "status": report["status"]}
    return {"commands": [record | {"output": report["output"], "truncated": report["truncated"]}]}


def _of_agent(group: Group[Host], endpoint: Endpoint[Host], total: Row) -> Row:
    """The traffic that it took part in, and what it counted."""
    workload = workload_of(group)
    row: Row = {"launcher": endpoint.host.launcher, "threads": endpoint.settings.threads}
    if endpoint.role == "sender":
        row |= _part(group, total, sender=endpoint)
    elif endpoint.role == "receiver":
        row |= _part(group, total, receiver=endpoint)
    if endpoint.result:
        threads = endpoint.result.threads
        names = dict.fromkeys(name for thread in threads for name in thread["counters"])
        counted = {name: endpoint.counted(name) for name in names}
        if endpoint.settings.has_requests:
            counted["reconnects"] = sum(thread["server"]["reconnects"] for thread in threads)
        evidence = {
            key: value for key, value in endpoint.result.head["evidence"].items() if key != "warnings"
        }
        if "backend_evidence" in endpoint.result.head:
            evidence["backend"] = endpoint.result.head["backend_evidence"]
        row |= {
            "own_counters": counters.own_counters(group, endpoint),
            "strays": _strays(endpoint),
            "features": threads[0]["features"],
            "evidence": evidence | counted,
        }
        if not workload.one_way and endpoint.role != "sender":
            row["answered"] = sum(thread["answered"] for thread in threads)
    return row
