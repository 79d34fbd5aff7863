"""What the agents show of the path of each hop, and how much of its traffic the kernel carried."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from socklab.measurement.endpoints import Endpoint, Group, threads_of
from socklab.results.trial import Row
from socklab.workloads import workload_of


@dataclass(frozen=True)
class PathEvidence:
    """What one agent shows of the path of one hop. `hop` is the endpoint whose settings describe the hop."""

    endpoint: Endpoint
    hop: Endpoint
    evidence: dict[str, Any]

    @property
    def proven(self) -> bool:
        """Whether its transport checked its sockets, as those do that can fall back."""
        return "sockets" in self.evidence


def path_evidence(group: Group) -> Iterator[PathEvidence]:
    """Of the agents that reported."""
    for endpoint in group.endpoints:
        if endpoint.result:
            yield PathEvidence(endpoint, endpoint, endpoint.result.head["evidence"])
            if group.backend and "backend_evidence" in endpoint.result.head:
                yield PathEvidence(endpoint, group.backend, endpoint.result.head["backend_evidence"])


def proven_paths(group: Group) -> list[PathEvidence]:
    return [end for end in path_evidence(group) if end.proven]


def kernel_share(group: Group, end: PathEvidence) -> float | None:
    """How much of this end's traffic, warm-up included, the kernel's own protocol saw."""
    settings, seen, workload = end.hop.settings, end.evidence["namespace"], workload_of(group)
    if end.hop.role == "backend":
        front = group.receivers[0].result
        threads = front.backend_threads if front else []
    else:
        alone = end.endpoint.role == "sender"
        origins = [end.endpoint] if alone else group.senders
        if workload.counts_bytes:  # either end may send
            origins = [*origins, *group.receivers]
        threads = threads_of(origins)
    messages: float = sum(thread["output"]["sent"] + thread["output"]["warm"] for thread in threads)
    if workload.counts_bytes and end.endpoint.role == "sender" and settings.direction != "forward":
        messages -= _sent_to_others(group)
    if messages <= 0:
        return None
    sends = end.endpoint.role == "sender"
    if settings.transport == "udp":
        kernel, whole = seen.get("udp_datagrams_sent" if sends else "udp_datagrams_received"), messages
        if workload.one_way:
            if any(endpoint.settings.gso or endpoint.settings.gro for endpoint in group.endpoints):
                return None  # the kernel counts buffers
            if not sends and end.endpoint.result:
                whole = sum(peer["received"] for peer in end.endpoint.result.peers())
                whole += sum(thread["warm_received"] for thread in end.endpoint.result.threads)
    elif not workload.keeps_connections:
        kernel, whole = seen.get("tcp_connects" if sends else "tcp_accepts"), messages
    else:
        each = settings.size + (0 if workload.one_way else settings.response_size)
        kernel, whole = end.evidence["kernel_tcp_bytes"], messages * each
    return min(1.0, kernel / whole) if whole and kernel is not None else None


def _sent_to_others(group: Group) -> float:
    """The receiver does not count by sender, so each is taken to have had an equal share."""
    sent = sum(p.result.output("sent") + p.result.output("warm") for p in group.receivers if p.result)
    return sent * (1 - 1 / len(group.senders))


def columns(group: Group) -> Row:
    """`kernel_share` is that of the end where it is greatest."""
    shares = [share for end in proven_paths(group) if (share := kernel_share(group, end)) is not None]
    return {"kernel_share": max(shares)} if shares else {}
