"""How much of a hop's traffic the kernel carried, where a transport or a library should have taken it."""

from socklab.figures.hops import HopEnd, all_ends
from socklab.hosts import Host
from socklab.measurement.endpoints import Group, output_of
from socklab.results.trial import Row
from socklab.workloads import workload_of


def kernel_share(end: HopEnd) -> float | None:
    """How much of this end's traffic, warm-up included, the kernel's own protocol saw."""
    settings, seen, workload = end.settings, end.evidence["namespace"], workload_of(end.group)
    if (messages := _messages(end)) <= 0:
        return None
    sends = end.endpoint.role == "sender"
    if settings.transport == "udp":
        kernel, whole = seen.get("udp_datagrams_sent" if sends else "udp_datagrams_received"), messages
        if workload.one_way:
            if any(endpoint.settings.gso or endpoint.settings.gro for endpoint in end.group.endpoints):
                return None  # the kernel counts buffers
            if not sends:
                whole = end.endpoint.datagrams_received
    elif not workload.keeps_connections:
        kernel, whole = seen.get("tcp_connects" if sends else "tcp_accepts"), messages
    else:
        each = settings.size + (0 if workload.one_way else settings.response_size)
        kernel, whole = end.evidence["kernel_tcp_bytes"], messages * each
    return min(1.0, kernel / whole) if whole and kernel is not None else None


def _messages(end: HopEnd) -> float:
    """Those that crossed this end, without replies."""
    group = end.group
    if group.backend in (end.endpoint, *end.peers):
        return sum(thread["output"]["sent"] + thread["output"]["warm"] for thread in group.backend_calls)
    senders = [end.endpoint] if end.endpoint.role == "sender" else group.senders
    # A stream's receiver does not count by sender what it sends, so each is taken to have had an equal share.
    back = output_of(group.receivers, "sent", "warm") if workload_of(group).counts_bytes else 0
    return output_of(senders, "sent", "warm") + back * len(senders) / len(group.senders)


def columns(group: Group[Host]) -> Row:
    """`kernel_share` is that of the end where it is greatest."""
    shares = [share for end in all_ends(group) if end.proven and (share := kernel_share(end)) is not None]
    return {"kernel_share": max(shares)} if shares else {}
