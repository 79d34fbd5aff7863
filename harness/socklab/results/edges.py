"""The table of edges: a row for each stretch of a trial's traffic, from one endpoint to the next."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from socklab.results.metrics import STATISTICS
from socklab.results.trial import Row

EDGE_COLUMNS = ("label", "sender_host", "receiver_host")
OF_A_WHOLE_GROUP = ("retransmits", "lost_overflow", "lost_refused", "lost_other")
"""An edge has these only if it was measured as a group of its own, as in a pattern or as a flow."""
_FIGURES = (
    *("sent", "received", "lost", "loss_ratio", "errors", "duplicates", "reordered", "late"),
    *("bytes_sent", "bytes_received", "scheduled", "unsent"),
    *("elapsed_ns", "messages_per_s", "offered_per_s"),
    *("goodput_bps", "forward_goodput_bps", "reverse_goodput_bps"),
    *(
        f"{delay}_{each}_ns"
        for delay in ("rtt", "service", "send_lag", "connect", "handshake", "one_way")
        for each in STATISTICS
    ),
    *(f"jitter_{each}_ns" for each in ("stddev", "iqr", "p99_p50", "ipdv", "rfc3550")),
)


def edge_row(
    label: str,
    sender_host: str | None,
    receiver_host: str | None,
    source: Mapping[str, Any],
    prefix: str = "",
) -> Row:
    """The edge's counts and figures are those of `source` whose names begin with `prefix`."""
    row: Row = dict(zip(EDGE_COLUMNS, (label, sender_host, receiver_host), strict=True))
    return row | {name: value for name in _FIGURES if (value := source.get(prefix + name)) is not None}


def derived_edges(row: Row, roles: Sequence[Row]) -> list[Row]:
    """For a trial that was stored without its edges: one of an older run, or of another tool.

    Only the roles were counted, so an edge between one of several senders and one of several receivers has
    no figures.
    """

    def playing(role: str) -> Sequence[Row]:
        return [each for each in roles if each["role"] == role]

    def host_of(role: str) -> Sequence[Row]:
        return playing(role) or [{"host": row.get(f"{role}_host")}]

    def between(label: str, senders: Sequence[Row], receivers: Sequence[Row], whole: Row) -> list[Row]:
        edges = []
        for sender, receiver in itertools.product(senders, receivers):
            own = {(True, True): whole, (False, True): sender, (True, False): receiver}
            figures = own.get((len(senders) == 1, len(receivers) == 1), {})
            edges.append(edge_row(label, sender.get("host"), receiver.get("host"), figures))
        return edges

    proxied = row.get("proxy_command") or row.get("proxy_address")
    edges = between("main", host_of("sender"), host_of("proxy" if proxied else "receiver"), row)
    if proxied:
        edges += between("proxy", host_of("proxy"), host_of("receiver"), {})
    for backend in playing("backend"):
        edges.append(edge_row("backend", host_of("receiver")[0]["host"], backend["host"], row, "backend_"))
    if loads := playing("background_sender"):
        edges += between("background", loads, playing("background_receiver"), loads[0])
    return edges
