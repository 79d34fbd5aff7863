"""The time that the measured messages took, from a rate that is counted and timed over one span.

Warm-up traffic that is still under way shares the path with the first measured messages, and the last of
them need the path's delay to arrive. Neither may lower the rate. docs/metrics.md defines each span.
"""

from collections.abc import Iterable

from socklab.measurement.agent_result import Peer, Thread
from socklab.measurement.endpoints import Endpoint, by_clock, output_of, results_of, threads_of


def measuring(endpoints: Iterable[Endpoint]) -> list[Thread]:
    """Their threads that sent a measured message."""
    return [t for t in threads_of(endpoints) if t["output"]["begin_ns"]]


def min_rtt_ns(endpoints: Iterable[Endpoint]) -> int:
    """The path's least round trip, as the endpoint with the longest path saw it."""
    return max((result.head["min_rtt_ns"] for result in results_of(endpoints)), default=0)


def sending_ns(source: Endpoint) -> int:
    """From the agent's first measured send to the end of its sending."""
    outputs = [t["output"] for t in measuring([source]) if t["output"]["end_ns"]]
    return int(max(o["end_ns"] for o in outputs) - min(o["begin_ns"] for o in outputs)) if outputs else 0


def scheduled_ns(source: Endpoint) -> float:
    """The time that an open loop's messages stand for, each with the gap that follows it.

    At a low rate, the last gap reaches far past the end of the trial. Cutting it off would raise the rate.
    """
    settings, sent_ns = source.settings, sending_ns(source)
    if not (settings.rate and sent_ns):
        return sent_ns
    gap_ns = 1e9 / settings.rate
    if settings.arrivals != "uniform":
        return max(sent_ns, gap_ns)
    # With `count`, each thread ends after a gap of its own, in which the other threads have had their turns.
    others_ns = (settings.threads - 1) * gap_ns if settings.count else 0
    return max(sent_ns - others_ns, output_of([source], "sent", "unsent") * gap_ns)


def warmed_ns(source: Endpoint) -> int | None:
    """From the agent's start to the end of its warm-up."""
    if source.result is None or not (threads := measuring([source])):
        return None
    if source.result.head["took_turns"]:  # it paused before its first slice
        return source.result.head["measure_ns"] - source.result.head["start_ns"]
    return int(min(thread["output"]["begin_ns"] for thread in threads) - source.result.head["start_ns"])


def ended_ns(thread: Thread) -> int:
    """When it had its last reply, or stopped sending."""
    return int(max([thread["output"]["end_ns"], *(peer["last_ns"] for peer in thread["peers"])]))


def round_trips_ns(senders: list[Endpoint]) -> int:
    """From the first measured send to the last reply, or to the end of sending. The longest of the clocks."""
    spans_ns = (
        max(map(ended_ns, threads)) - min(thread["output"]["begin_ns"] for thread in threads)
        for threads in map(measuring, by_clock(senders))
        if threads
    )
    return max([0, *spans_ns])


def _arrival_ns(peers: list[Peer]) -> float:
    """From the first measured arrival to the last, less the warm-up's share of what came between them.

    The first read has no start time, so its duration is estimated from the average rate of the other reads.
    """
    if not (peers := [peer for peer in peers if peer["bytes"]]):
        return 0
    first = min(peers, key=lambda peer: peer["first_ns"])
    measured = sum(peer["bytes"] for peer in peers)
    timed = measured - first["first_bytes"] + sum(peer["warm_bytes"] for peer in peers)
    return (max(peer["last_ns"] for peer in peers) - first["first_ns"]) * measured / timed if timed else 0


def open_loop_ns(senders: list[Endpoint], arrivals: Iterable[list[Peer]]) -> float:
    """The longest of the ends' times: an end that took a burst, or missed the tail, was not that fast.

    Each list of `arrivals` is on one clock.
    """
    return max([*map(_arrival_ns, arrivals), *map(scheduled_ns, senders)], default=0)
