"""The registry of metrics. Each is one row of `_ROWS`.

Tables, verdicts, budgets, trends, the type of the stored column and the list in docs/metrics.md all read that
row. To add a metric, add its row here and put its column into the trial's result row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from socklab.errors import InputError, near_miss

Unit = Literal["ns", "per_s", "bps", "ratio", "percent", "count", "bytes", "number"]
Direction = Literal["lower", "higher"]
Combine = Literal["merge", "geometric", "mean", "min", "max"]
"""How a case's trials become one figure.

- "merge": it is read from their merged histogram. This suits percentiles, which must not be averaged.
- "geometric": their geometric mean. This suits rates and costs, which scatter by factors.
- "mean": their arithmetic mean. This suits counts and shares: a geometric mean would hide one trial's losses.
- "min" and "max": the least or the greatest of them.
"""

CLIENT_PREFIX = "client_"
TOTAL_PREFIX = "total_"
"""Before a metric in a budget, it bounds the total of the edges in place of each edge."""
"""Begins the name of each metric that a scenario declares, and of no other. See `client_metrics`."""
ROLES = ("sender", "receiver", "backend")
COSTED_ROLES = ("sender", "proxy", "receiver", "backend")
"""Those that have CPU figures, in the order in which a request reaches them."""
STAGES = ("sender_tx", "receiver_rx", "receiver_app", "receiver_tx", "sender_rx", "wire")
#: Each lies within a stage: the two queues in their `_tx`, and `link` in `wire`.
STAGE_PARTS = ("sender_queue", "receiver_queue", "link")
PERCENTILES = {"p50": 50.0, "p90": 90.0, "p99": 99.0, "p999": 99.9}
STATISTICS = ("min", "mean", *PERCENTILES, "max")


class FromHistogram(NamedTuple):
    """Where a metric is found in the histogram of a delay."""

    delay: str
    statistic: str | tuple[float, float]
    """One of `STATISTICS`, or the two percentiles whose difference it is."""


@dataclass(frozen=True)
class Metric:
    """A number in a trial's row that can be compared, budgeted and plotted."""

    name: str
    column: str
    unit: Unit
    """A "ratio" runs from 0 to 1, and a "percent" from 0 to 100."""
    direction: Direction
    """Which way is better."""
    combine: Combine
    title: str
    """Its name on the axis of a plot."""
    definition: str
    """A sentence or two in Markdown."""
    totalled: bool = False
    """Whether the tables of a run show the sum of the trials. Everything else judges it per trial."""
    weight: str | None = None
    """The column that weights each trial in a "mean"."""
    histogram: FromHistogram | None = None
    integer: bool = False
    """Whether the column is stored as a 64-bit integer and not as a double. A released type never changes."""
    family: str | None = None
    """The name under which the docs list it with its siblings, such as `<role>_cpu_ns`."""

    @property
    def of_client(self) -> bool:
        return self.name.startswith(CLIENT_PREFIX)

    @property
    def extreme(self) -> Literal["min", "max"] | None:
        """Whether the figure is the least or the greatest value of any trial."""
        return self.combine if self.combine == "min" or self.combine == "max" else None


def _row(
    name: str,
    unit: Unit,
    direction: Direction,
    combine: Combine,
    title: str,
    definition: str,
    *,
    totalled: bool = False,
    weight: str | None = None,
    histogram: FromHistogram | None = None,
) -> Metric:
    """The column's name and its stored type follow from the unit."""
    column = f"{name}_{unit}" if unit in ("ns", "bps") else name
    integer = unit in ("count", "bytes")
    return Metric(
        name, column, unit, direction, combine, title, definition, totalled, weight, histogram, integer
    )


def _counter(name: str, direction: Direction, title: str, definition: str, unit: Unit = "count") -> Metric:
    """A count of events, which tables add up over the trials."""
    return _row(name, unit, direction, "mean", title, definition, totalled=True)


def _delay(name: str, title: str, definition: str, family: str | None = None) -> list[Metric]:
    """A metric for each of the `STATISTICS` of a delay."""
    extremes: dict[str, Combine] = {"min": "min", "max": "max"}
    rows = []
    for statistic in STATISTICS:
        combine, label = extremes.get(statistic, "merge"), f"{title} {statistic.replace('p999', 'p99.9')}"
        row = _row(f"{name}_{statistic}", "ns", "lower", combine, label, definition)
        rows.append(replace(row, histogram=FromHistogram(name, statistic), family=family or name))
    return rows


def _for_each_role(*rows: Metric) -> list[Metric]:
    return [
        replace(_prefixed(role, row), family=f"<role>_{row.column}")
        for role in (*ROLES, "proxy")
        for row in rows
    ]


def _prefixed(prefix: str, row: Metric) -> Metric:
    name, column, weight = f"{prefix}_{row.name}", f"{prefix}_{row.column}", row.weight
    title = f"{prefix} {row.title}"
    return replace(row, name=name, column=column, title=title, weight=weight and f"{prefix}_{weight}")


# Each row gives the name, the unit, which way is better, how trials combine, the title and the definition.
# fmt: off
_ROWS = [
    *_delay("rtt", "round trip",
            "The round trip, from just before the send call until the call that brings the reply's last byte "
            "returns. It starts at the scheduled time in `paced`, and before the connect call in `connect`."),
    *_delay("service", "service time",
            "In `paced`, the round trip from just before the send call, without the send lag."),
    *_delay("send_lag", "send lag",
            "In `paced`, the time from the scheduled moment until just before the send call."),
    *_delay("connect", "connect time",
            "In `connect`, the time from just before the connect call until the connection is established."),
    *_delay("handshake", "handshake",
            "In `connect` with [TLS](tls.md), the time from the established connection until the client has "
            "finished the handshake."),
    *_delay("one_way", "one-way delay",
            "The time from just before the send call until the receiver has the message. It is measured in "
            "`flood` and with `timestamps`, and only where both ends read the same clock."),
    *_delay("backend_rtt", "backend round trip",
            "In `tiered`, the time from the front tier's send call to its backend until the reply. Its "
            "histogram is not stored, so a case's figure is the geometric mean of its trials."),

    _row("jitter_stddev", "ns", "lower", "geometric", "jitter (standard deviation)",
         "The sample standard deviation of the delay."),
    _row("jitter_iqr", "ns", "lower", "merge", "jitter (interquartile range)",
         "The delay's p75 minus its p25.", histogram=FromHistogram("rtt", (25, 75))),
    _row("jitter_p99_p50", "ns", "lower", "merge", "jitter (p99 - p50)",
         "The delay's p99 minus its p50.", histogram=FromHistogram("rtt", (50, 99))),
    _row("jitter_ipdv", "ns", "lower", "geometric", "jitter (IPDV)",
         "The mean of |D|, where D is the change in delay from one message of a flow to the next to arrive."),
    _row("jitter_rfc3550", "ns", "lower", "geometric", "jitter (RFC 3550)",
         "The estimate of RFC 3550, J += (|D| - J) / 16, averaged over the whole trial. Its last value alone "
         "would describe only the last few packets."),

    _row("messages_per_s", "per_s", "higher", "geometric", "messages a second",
         "`received` divided by `elapsed_ns`. It counts round trips, calls, pages, datagrams or messages."),
    _row("handshakes_per_s", "per_s", "higher", "geometric", "handshakes a second",
         "In `connect` with [TLS](tls.md), `handshakes` divided by `elapsed_ns`."),
    _counter("handshakes", "lower", "handshakes",
             "With [TLS](tls.md), in `connect` the handshakes of the connections in `received`. In other "
             "workloads, all that the senders made."),
    _row("resumed_share", "ratio", "higher", "mean", "resumed",
         "The share of `handshakes` that resumed a session.", weight="handshakes"),
    _row("offered_per_s", "per_s", "higher", "geometric", "messages sent a second",
         "In `paced` and `flood`, the messages sent, divided by the longest time that a sender took."),
    _row("goodput", "bps", "higher", "geometric", "goodput",
         "`bytes_received` in bits, divided by `elapsed_ns`. For round trips, only the replies count."),
    _row("forward_goodput", "bps", "higher", "geometric", "forward goodput",
         "In `stream`, the goodput towards the receiver. It is null if that direction carries nothing."),
    _row("reverse_goodput", "bps", "higher", "geometric", "reverse goodput",
         "In `stream`, the goodput towards the sender. The two directions add up to `goodput_bps`."),
    _row("elapsed", "ns", "lower", "geometric", "measured time",
         "The time that the measured messages took at the measured rate.", totalled=True),

    _row("loss_ratio", "ratio", "lower", "mean", "loss", "`lost` divided by `sent`.", weight="sent"),
    _counter("scheduled", "higher", "messages scheduled", "With `rate`, the messages that fell due."),
    _counter("sent", "higher", "messages sent", "The messages handed to the kernel, even if it refused."),
    _counter("received", "higher", "messages received",
             "The messages that arrived, each counted once. A reply counts only within `timeout`."),
    _counter("bytes_sent", "higher", "bytes sent", "The payload sent: `sent` times `size`.", "bytes"),
    _counter("bytes_received", "higher", "bytes received",
             "The payload received: `received` times `size`, or `response_size` for round trips.", "bytes"),
    _counter("lost", "lower", "lost",
             "`sent` minus `received` and `errors`, after the drain. It is null if an agent died first."),
    _counter("errors", "lower", "errors",
             "With a [server](servers.md#errors), the requests that got an error as their reply, or whose "
             "connection was closed or refused. They are not in `received`, and in no delay."),
    _counter("misses", "lower", "misses",
             "With a [server](servers.md#protocols), the replies that are nil, as for a key that Redis does "
             "not have. They are also in `received`."),
    _counter("duplicates", "lower", "duplicates", "Further copies of messages that had already arrived."),
    _counter("reordered", "lower", "reordered",
             "The messages that a receiving thread got after a later message of the same flow."),
    _counter("late", "lower", "late",
             "The replies that came after `timeout`, or in `flood` the datagrams that were older than the "
             "sequence window. They also count as lost."),
    _counter("unsent", "lower", "unsent",
             "With `rate`, the messages that fell due and were never sent. With Poisson arrivals, it is a "
             "random draw for the time that was left."),
    _counter("retransmits", "lower", "retransmits", "In `stream` over TCP, the segments sent again."),
    _counter("strays", "lower", "strays",
             "The datagrams and connections that did not belong to this trial. They get no answer."),
    _counter("link_dropped", "lower", "dropped by the link",
             "What a [private link](link.md#what-the-link-reports) dropped: measured datagrams, and the "
             "TCP segments of the whole trial."),
    _counter("link_marked", "lower", "marked by the link",
             "The packets of the whole trial that left a private link with its ECN mark."),
    _row("link_late_max", "ns", "lower", "max", "lateness of the link",
         "The longest time by which a packet left a private link later than it should have."),
    _counter("lost_overflow", "lower", "lost (overflow)",
             "In `flood`, the datagrams that the receiver's socket had no room for, by the kernel's count."),
    _counter("lost_refused", "lower", "lost (refused)",
             "In `flood`, the datagrams that the sender's kernel refused, as a full queue or firewall does."),
    _counter("lost_other", "lower", "lost (other)",
             "In `flood`, the other lost datagrams: dropped on the way, or still unread when `drain` ended."),

    _row("link_share", "ratio", "higher", "mean", "share of the link",
         "In `flood`, the delivered bits as a share of the link's speed, counting UDP, IP and Ethernet "
         "framing, preamble, gap and fragments."),
    _row("fairness", "number", "higher", "geometric", "fairness (Jain)",
         "Jain's index of the messages of each sender, or in `stream` of the bytes of each flow. With n of "
         "them, it runs from 1/n to 1. With `[[flow]]`, it is that of the competing flows."),
    _row("dequeue_mean", "number", "higher", "geometric", "mean dequeue",
         "The mean number of messages that the receiver got from one call, or from one look at its "
         "completion queue. `stream` has no such figure."),
    _row("zerocopy_copied_share", "ratio", "lower", "mean", "zero-copy sends copied",
         "In `stream`, the share of zero-copy sends that the kernel copied after all."),
    _row("pages_per_cpu_unit", "number", "higher", "geometric", "pages a second per CPU unit",
         "In `tiered`, pages a second divided by the sum of (load in percent × CPUs) of the serving hosts. "
         "If a sender shares such a host, the tiers' own CPU use replaces the load."),

    *_for_each_role(
        _row("cpu", "ns", "lower", "geometric", "CPU time",
             "The user and system time of the role's agents from their first measured message to their last. "
             "It includes `work`, spinning and the SQPOLL thread. A server or a proxy counts with all of its "
             "processes.", totalled=True),
        _row("cpu_per_message", "ns", "lower", "geometric", "CPU per message",
             "The CPU time divided by the messages that the role handled in that time."),
        _row("cpu_per_byte", "ns", "lower", "geometric", "CPU per byte",
             "The CPU time divided by the payload of those messages in both directions."),
        _row("cpu_percent", "percent", "lower", "mean", "CPU",
             "The CPU time as a share of all the CPUs that the role may use, so 100 means all of them."),
        _row("saturation_percent", "percent", "lower", "mean", "CPU saturation",
             "The share of the time that the role's busiest thread ran, or that all its CPUs ran it if that "
             "is more. Near 100, CPU time limits the role. It is null for an agent that polls."),
        _row("host_busy_percent", "percent", "lower", "mean", "host load",
             "The share of the whole host's CPU time that was not idle."),
        _row("host_softirq_percent", "percent", "lower", "mean", "host softirq",
             "The share of the whole host's CPU time that was spent in softirq."),
        _row("host_steal_percent", "percent", "lower", "mean", "host steal",
             "The share of the whole host's CPU time that the hypervisor took."),
        _counter("context_switches", "lower", "context switches",
                 "The voluntary and forced context switches of the role's measuring threads."),
        _counter("host_interrupts", "lower", "host interrupts", "The interrupts on the whole host."),
        _row("throttled", "ns", "lower", "mean", "time throttled",
             "How long a cgroup's CPU quota stopped the role, added up over CPUs. With several agents it is "
             "the longest of their times, and without a quota it is null.", totalled=True),
        _row("host_cpus", "count", "higher", "mean", "host CPUs",
             "The number of CPUs that the role may use on its hosts."),
        _row("threads", "count", "lower", "mean", "threads",
             "The role's `threads` setting, or the number that socklab chose to fit the host and the flows."),
    ),

    *(row for stage in (*STAGES, *STAGE_PARTS) for row in _delay(
        f"stage_{stage}", stage.replace("_", " "), "With `timestamps`, one stage of the round trip.",
        "stage_<name>")),
    _row("stamped_share", "ratio", "higher", "mean", "fully stamped",
         "With `timestamps`, `stamped` as a share of the kept samples."),
    _counter("stamped", "higher", "stamped",
             "With `timestamps`, the kept samples that have every timestamp of both ends."),
    _counter("samples_kept", "higher", "samples kept", "The raw samples that were stored."),
    _counter("samples_total", "higher", "samples total", "The round trips that were measured."),
    _counter("unstamped", "lower", "unstamped", "With `timestamps`, the kept samples that lack a timestamp."),

    _row("dequeue_min", "count", "higher", "min", "least dequeue", "The fewest messages in one dequeue."),
    _row("dequeue_max", "count", "higher", "max", "greatest dequeue", "The most messages in one dequeue."),
    _row("gso_segments", "number", "higher", "geometric", "datagrams in a GSO buffer",
         "In `flood`, the most datagrams in one GSO buffer."),
    _counter("backend_received", "higher", "backend calls answered",
             "In `tiered`, the calls that the backend answered."),
    _row("kernel_share", "ratio", "lower", "mean", "share through the kernel",
         "With RDMA or `preload`, the share of the traffic that the kernel's own TCP or UDP saw, at the end "
         "where that share is greatest."),
]

#: The metrics above that are also measured for a `[background]` load, as `background_<name>`.
_OF_BACKGROUND = (
    "sent", "received", "lost", "loss_ratio", "bytes_sent", "bytes_received", "elapsed", "messages_per_s",
    "goodput", "retransmits", "sender_cpu", "receiver_cpu",
)
_ROWS += [
    replace(_prefixed("background", row), definition=f"`{row.column}` of the background load.", family=None)
    for name in _OF_BACKGROUND for row in _ROWS if row.name == name
]

_ROWS += [
    _row("warmed", "ns", "lower", "geometric", "warm-up time", "How long the warm-up lasted."),
    _row("slices", "count", "higher", "mean", "slices",
         "The number of slices in which the trial was measured. It is 1 if the trial ran unbroken."),
    _row("wall", "ns", "lower", "geometric", "trial time with set-up",
         "How long the trial took, including its set-up, and without the turns of other trials."),
    # Format 1 stores this count as a double.
    replace(_counter("retries", "lower", "retries",
                     "How often the trial was run again because the connection to a host dropped."),
            integer=False),
]
# fmt: on

METRICS: dict[str, Metric] = {row.name: row for row in _ROWS}
BY_COLUMN: dict[str, Metric] = {row.column: row for row in _ROWS}

_ALIASES = {"loss": "loss_ratio", "messages": "messages_per_s"}


def metric(name: str, declared: Sequence[Metric] = ()) -> Metric:
    """The metric with this name (`rtt_p50`) or column (`rtt_p50_ns`), in upper or lower case.

    `declared` are those of the clients of the scenario or the runs in question.
    """
    key = name.strip().lower()
    found = METRICS.get(_ALIASES.get(key, key)) or BY_COLUMN.get(key)
    if found := found or next((each for each in declared if key in (each.name, each.column)), None):
        return found
    if key.startswith(CLIENT_PREFIX) or any(each.name == CLIENT_PREFIX + key for each in declared):
        names = ", ".join(dict.fromkeys(each.name for each in declared))
        remedy = f"The [client] has {names}." if names else "No [client] declares any."
        raise InputError(f"There is no metric {name!r}. {remedy}")
    near = [n for n in METRICS if n.startswith(f"{key}_")] or [*filter(None, [near_miss(key, METRICS)])]
    remedy = f"Did you mean {' or '.join(near)}?" if near else "docs/metrics.md lists them."
    raise InputError(f"There is no metric {name!r}. {remedy}")
