"""The tables that a workload or a scenario can name, and the columns of each."""

from collections import Counter
from collections.abc import Sequence

from socklab.analysis.studies import JITTER_CUT, ratio
from socklab.analysis.summary import JITTER, LATENCY, CaseSummary, Summary
from socklab.measurement.tolerances import BUSY
from socklab.report.fields import (
    Cases,
    Field,
    Filled,
    computed,
    figure,
    headline_operands,
    headline_ratio,
    per_second,
    published_figure,
    published_received_share,
    published_vs_baseline,
    received_share,
    statistic_of,
    unless_zero,
    vs_baseline,
    words,
)
from socklab.report.ratio_text import ratio_text
from socklab.report.table import Column
from socklab.results.metrics import COSTED_ROLES, METRICS, STAGES, Metric
from socklab.results.units import MISSING
from socklab.workloads import stored_workload

#: The columns of one or more tables, by title. The first table is the main one, which lists every case.
Layout = dict[str, Sequence[Field]]

_RATE = "messages_per_s"
_DELAY_SCALE = "rtt_p50"
_PUBLISHED_ROW = words(
    "name in\nthe source", lambda case: case.reference.get("row") and str(case.reference["row"])
)
_RATIO: list[Field] = [headline_ratio, headline_operands]
_LOSS = unless_zero("loss_ratio")
_CPU_NOTE = "CPU is the role's own CPU time, as a share of all the CPUs of its host."
_SATURATED_NOTE = "A saturated role kept its busiest thread, or all its CPUs, busy for this share of a trial."
_CPU_UNIT_NOTE = "A CPU unit is one percent of one CPU of a serving tier."


def _round_trips(*statistics: str) -> list[Field]:
    return [figure(f"rtt_{s}", statistic_of(METRICS[f"rtt_{s}"]), like=_DELAY_SCALE) for s in statistics]


def _delays(*names: str) -> list[Field]:
    """Columns of several kinds of delay, each under its whole title."""
    return [figure(name, "\n".join(METRICS[name].title.rsplit(" ", 1)), like=_DELAY_SCALE) for name in names]


def _ratios(name: str, heading: str) -> list[Field]:
    return [vs_baseline(METRICS[name], heading), published_vs_baseline(METRICS[name])]


def _headline(name: str) -> list[Field]:
    """The ratio in the workload's headline metric, which has this name, and the published one."""
    return [*_RATIO, published_vs_baseline(METRICS[name])]


def _cpu(**names: str) -> list[Field]:
    """Each keyword is a role, and its value is what the table calls that role."""
    return [figure(f"{role}_cpu_percent", f"{name}\nCPU", note=_CPU_NOTE) for role, name in names.items()]


def saturated(case: CaseSummary) -> dict[str, float]:
    """How busy each role was that had no CPU time to spare. A share of the whole host does not show that."""
    names = {"sender": "client", "proxy": "proxy", "receiver": "server"}
    percents = {name: case.figure(f"{role}_saturation_percent") or 0 for role, name in names.items()}
    return {name: percent for name, percent in percents.items() if percent >= 100 * BUSY}


def _saturated_roles(case: CaseSummary) -> str:
    return ", ".join(f"{name} {percent:.0f}%" for name, percent in saturated(case).items())


def _published_cpu(**names: str) -> list[Field]:
    return [published_figure(f"{role}_cpu_percent", f"{name}\nCPU") for role, name in names.items()]


def _beside_idle(statistic: str) -> list[Field]:
    """A percentile, the same without the background load, and their ratio."""
    metric = METRICS[f"rtt_{statistic}"]

    def idle_figure(summary: Summary, case: CaseSummary) -> float | None:
        idle = summary.idle(case)
        return None if idle is None else idle.figure(metric.column)

    def idle(summary: Summary, cases: Cases) -> Filled | None:
        heading = f"idle\n{statistic}"
        field = computed(heading, lambda case: idle_figure(summary, case), metric.unit, like=_DELAY_SCALE)
        return field(summary, cases)

    def vs_idle(summary: Summary, cases: Cases) -> Filled | None:
        texts = [ratio_text(ratio(c.figure(metric.column), idle_figure(summary, c)), metric) for c in cases]
        return None if set(texts) == {MISSING} else Filled(Column(f"{statistic}\nvs idle"), texts)

    return [*_round_trips(statistic), idle, vs_idle]


def _thread_shares(case: CaseSummary) -> str | None:
    shares = [f"{100 * share:.0f}" for share in case.thread_shares()]
    return " ".join([*shares[:7], "..", shares[-1]] if len(shares) > 8 else shares) or None


def _direction(name: str) -> Field:
    """One direction's goodput, for a stream that has two."""
    metrics = {direction: METRICS[f"{direction}_goodput"] for direction in ("forward", "reverse")}

    def get(case: CaseSummary) -> float | None:
        both = all(case.values(metric.column) for metric in metrics.values())
        return case.figure(metrics[name].column) if both else None

    return computed(name, get, metrics[name].unit, like="goodput")


def _limits(case: CaseSummary) -> str | None:
    """What limited the trials, with their number where they do not all agree."""
    counts = Counter(
        limit.replace("_", " ").replace("cpu", "CPU")
        for row in case.measured
        if (limit := row.get("limited_by"))
    )
    trials = len(case.measured)
    parts = (limit if n == trials else f"{limit} ({n} of {trials})" for limit, n in counts.most_common())
    return ", ".join(parts) or None


def _reply_kinds(case: CaseSummary) -> str | None:
    """The commonest first."""
    counts: Counter[str] = Counter()
    for row in case.measured:
        counts.update(row.get("replies") or {})
    return "; ".join(f"{kind}: {count:,}" for kind, count in counts.most_common()) or None


def fairness(case: CaseSummary) -> float | None:
    """A single flow has no other to be fair to."""
    senders, labels = (case.setting(column) or "" for column in ("sender_host", "flow_labels"))
    alone = case.setting("flows") == 1 and "," not in senders + labels
    return None if alone else case.figure("fairness")


_FAIRNESS = computed("fairness", fairness, "number")
_SATURATED = words("saturated", _saturated_roles, note=_SATURATED_NOTE)
_REPLIES = [unless_zero("errors"), unless_zero("misses"), words("replies", _reply_kinds)]
_JITTER = figure(JITTER.name, "jitter", like=_DELAY_SCALE, note="Jitter is p99 minus p50.")
_SERVICE = [_LOSS, *_REPLIES, _FAIRNESS, _SATURATED]
_MEAN_RATIOS = _ratios(LATENCY.name, "mean\nvs baseline")
_JITTER_RATIOS = [vs_baseline(JITTER, "jitter\nvs baseline"), published_vs_baseline(JITTER, JITTER_CUT)]
_PUBLISHED_ROUND_TRIPS = [
    _PUBLISHED_ROW,
    words(
        "its ratio\nis to", lambda case: case.reference.get("base_row") and str(case.reference["base_row"])
    ),
    published_figure("rtt_mean", "mean"),
    published_figure(_RATE, "round\ntrips/s"),
    *(published_figure(f"stage_{stage}_p50", stage.replace("_", "\n")) for stage in STAGES),
]
_LATENCY: Layout = {
    "Round-trip latency": [
        *_round_trips("mean", "p50", "p99"),
        _JITTER,
        figure(_RATE, "round\ntrips/s"),
        *_RATIO,
        *_SERVICE,
    ],
    "The mean and the jitter against the baseline": [*_MEAN_RATIOS, *_JITTER_RATIOS],
    "Round trips as published": _PUBLISHED_ROUND_TRIPS,
}
#: The published studies of loopback compare means, so their main table does too.
_LOOPBACK: Layout = {
    "Round-trip latency": [*_round_trips("mean", "p50", "p99"), *_RATIO, *_MEAN_RATIOS, *_SERVICE],
    "Rate and jitter": [figure(_RATE, "round\ntrips/s"), _JITTER, *_JITTER_RATIOS],
    "Round trips as published": _PUBLISHED_ROUND_TRIPS,
}
_PACED: Layout = {
    "Latency at a fixed rate, measured from each request's scheduled send time": [
        figure("offered_per_s", "requests/s"),
        figure(_RATE, "replies/s"),
        *_round_trips("p50", "p99", "p999", "max"),
        *_RATIO,
        unless_zero("unsent"),
        *_SERVICE,
    ],
    "The two parts of that latency: service time (from the actual send) and send lag": _delays(
        *(f"{part}_{statistic}" for part in ("service", "send_lag") for statistic in ("p50", "p99", "max"))
    ),
}
_UNDER_LOAD: Layout = {
    "Latency under load": [*_beside_idle("p50"), *_beside_idle("p99"), *_RATIO, _LOSS, *_REPLIES],
    "The background load": [
        words("workload", lambda case: case.setting("background")),
        figure("background_goodput", "goodput"),
        figure("background_messages_per_s", "messages/s"),
        unless_zero("background_loss_ratio", "loss"),
    ],
}
_DELIVERED = [
    figure(_RATE, "datagrams/s"),
    *_headline(_RATE),
    figure("link_share"),
    computed("share\nreceived", received_share, "ratio"),
    published_received_share,
    _FAIRNESS,
    figure("dequeue_mean"),
]
_ARRIVAL_JITTER = figure("jitter_rfc3550", "RFC 3550\njitter")
_FLOOD: Layout = {
    "Datagrams delivered": [*_DELIVERED, _ARRIVAL_JITTER],
    "Datagrams as published": [
        _PUBLISHED_ROW,
        published_figure(_RATE, "datagrams/s"),
        published_figure("link_share"),
        published_figure("dequeue_mean"),
    ],
    "Datagrams sent and lost, summed over all trials": [
        figure("sent", "sent"),
        figure("lost", "lost"),
        unless_zero("link_dropped", "dropped by\nthe link"),
        unless_zero("link_marked", "marked by\nthe link"),
        unless_zero("lost_overflow", "receiver\noverflow"),
        unless_zero("lost_refused", "refused\nsends"),
        unless_zero("lost_other", "lost\nelsewhere"),
        unless_zero("unsent"),
        figure("duplicates"),
        figure("reordered"),
    ],
    "Receiver threads": [
        words("% of datagrams,\nbusiest first", _thread_shares),
        figure("dequeue_min"),
        figure("dequeue_max"),
        per_second("receiver_context_switches", "context\nswitches/s"),
        per_second("receiver_host_interrupts", "interrupts/s"),
    ],
}
#: The published columns leave the main table no room for the jitter.
_SERVER_DESIGNS: Layout = _FLOOD | {
    "Datagrams delivered": _DELIVERED,
    "Receiver threads": [*_FLOOD["Receiver threads"], _ARRIVAL_JITTER],
}
_STREAM: Layout = {
    "Streams": [
        figure("goodput"),
        *_headline("goodput"),
        *map(_direction, ("forward", "reverse")),
        words("limited by", _limits),
        unless_zero("link_dropped", "dropped by\nthe link"),
        unless_zero("link_marked", "marked by\nthe link"),
        *_cpu(sender="sender", receiver="receiver"),
        unless_zero("retransmits"),
        _FAIRNESS,
        figure("zerocopy_copied_share"),
    ],
    "Streams as published": [
        _PUBLISHED_ROW,
        published_figure("goodput"),
        *_published_cpu(sender="sender", receiver="receiver"),
    ],
}
_RPC: Layout = {
    "Calls": [
        figure(_RATE, "calls/s"),
        *_headline(_RATE),
        *_round_trips("p50", "p99", "p999"),
        _LOSS,
        *_REPLIES,
        _FAIRNESS,
        *_cpu(sender="client", proxy="proxy", receiver="server"),
        _SATURATED,
    ],
    "Calls as published": [
        _PUBLISHED_ROW,
        published_figure(_RATE, "calls/s"),
        *_published_cpu(sender="client", receiver="server"),
    ],
}
_CONNECT: Layout = {
    "A new connection for each request": [
        figure(_RATE, "connections/s"),
        *_headline(_RATE),
        *_delays("connect_p50", "connect_p99", "handshake_p50", "rtt_p50", "rtt_p99"),
        unless_zero("resumed_share"),
        _FAIRNESS,
        *_REPLIES,
        _SATURATED,
    ]
}
_TIERED: Layout = {
    "Tiers": [
        figure(_RATE, "pages/s"),
        *_headline(_RATE),
        *_round_trips("p99"),
        _FAIRNESS,
        *_cpu(receiver="front", backend="backend"),
        figure("pages_per_cpu_unit", "pages/s per\nCPU unit", note=_CPU_UNIT_NOTE),
        *_ratios("pages_per_cpu_unit", "per CPU unit\nvs baseline"),
    ],
    "Tiers as published": [
        _PUBLISHED_ROW,
        published_figure(_RATE, "pages/s"),
        *_published_cpu(receiver="front", backend="backend"),
        published_figure("pages_per_cpu_unit", "pages/s per\nCPU unit"),
    ],
}

#: By the name that a scenario's `table` or a workload's `tables` gives.
LAYOUTS: dict[str, Layout] = {
    "latency": _LATENCY,
    "loopback": _LOOPBACK,
    "paced": _PACED,
    "under-load": _UNDER_LOAD,
    "flood": _FLOOD,
    "server-designs": _SERVER_DESIGNS,
    "stream": _STREAM,
    "streaming": _STREAM,
    "rpc": _RPC,
    "null-rpc": _RPC,
    "connect": _CONNECT,
    "tiered": _TIERED,
    "tiers": _TIERED,
}


def layouts_of(summary: Summary) -> list[tuple[Layout, list[CaseSummary]]]:
    """Each case goes into the scenario's `table` if that can show it, and else into its workload's own."""
    asked = summary.run.manifest.get("table")
    if not asked and any(case.setting("background") for case in summary.cases):
        asked = "under-load"
    usual = next((case.workload for case in summary.cases if case.workload), None)  # for cases not yet run
    groups: dict[str, list[CaseSummary]] = {}
    for case in summary.cases:
        suitable = stored_workload(case.workload or usual).tables
        groups.setdefault(str(asked) if asked in suitable else suitable[0], []).append(case)
    return [(LAYOUTS.get(name) or _of_clients(cases), cases) for name, cases in groups.items()]


def _of_clients(cases: Cases) -> Layout:
    """The one table whose columns the scenario declares."""

    def column(metric: Metric) -> Field:
        return computed(metric.title, lambda case: case.figure(metric.column), metric.unit)

    declared = dict.fromkeys(metric for case in cases for metric in case.headline)
    cpu = _cpu(sender="client", proxy="proxy", receiver="server")
    return {"What the client measured": [*map(column, declared), *_RATIO, *cpu, _SATURATED]}


def cpu_cost(cases: Cases, per: str | None) -> list[Field]:
    """Each role's CPU time per "message" or per "byte" or else in all, and the load of each host once."""
    name = f"cpu_per_{per}" if per else "cpu"
    own = [figure(f"{role}_{name}", role, like=f"sender_{name}") for role in COSTED_ROLES]
    roles = ["sender"]
    for role in COSTED_ROLES[1:]:
        if any(_hosts(case, role).difference(*(_hosts(case, before) for before in roles)) for case in cases):
            roles.append(role)
    load = [
        figure(f"{role}_host_{part}_percent", f"{role if len(roles) > 1 else 'host'}\n{part}")
        for role in roles
        for part in ("busy", "softirq", "steal")
    ]
    return [*own, *load]


def _hosts(case: CaseSummary, role: str) -> set[str]:
    return set(filter(None, (case.setting(f"{role}_host") or "").split(",")))
