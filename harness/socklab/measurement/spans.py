"""The time that the measured messages took, from a rate that is counted and timed over one span.

Warm-up traffic that is still under way shares the path with the first measured messages, and the last of
them need the path's delay to arrive. Neither may lower the rate. docs/metrics.md defines each span.
"""

from collections.abc import Iterable
from typing import NamedTuple

from socklab.measurement.agent_result import Peer, Thread
from socklab.measurement.endpoints import Endpoint, Group, results_of, threads_of
from socklab.settings import Settings


class Loop(NamedTuple):
    """One thread of a closed loop."""

    begin_ns: int
    replies: int
    replies_per_ns: float
    in_flight: float | None
    """The mean number of its requests that were under way, where the thread counted them."""


def _threads(endpoints: Iterable[Endpoint]) -> list[Thread]:
    return [t for t in threads_of(endpoints) if t["output"]["begin_ns"]]


def min_rtt_ns(endpoints: Iterable[Endpoint]) -> int:
    """The path's least round trip, as the endpoint with the longest path saw it."""
    return max((result.head["min_rtt_ns"] for result in results_of(endpoints)), default=0)


def _by_clock(senders: list[Endpoint]) -> list[list[Endpoint]]:
    return [
        [endpoint for endpoint in senders if endpoint.clock == clock]
        for clock in {endpoint.clock for endpoint in senders}
    ]


def sending_ns(source: Endpoint) -> int:
    """From the agent's first measured send to the end of its sending."""
    outputs = [t["output"] for t in _threads([source]) if t["output"]["end_ns"]]
    return int(max(o["end_ns"] for o in outputs) - min(o["begin_ns"] for o in outputs)) if outputs else 0


def scheduled_ns(source: Endpoint) -> float:
    """The time that an open loop's messages stand for, each with the gap that follows it.

    At a low rate, the last gap reaches far past the end of the trial. Cutting it off would raise the rate.
    """
    settings, sent_ns = source.settings, sending_ns(source)
    if not (settings.rate and sent_ns and source.result):
        return sent_ns
    gap_ns = 1e9 / settings.rate
    if settings.arrivals != "uniform":
        return max(sent_ns, gap_ns)
    # With `count`, each thread ends after a gap of its own, in which the other threads have had their turns.
    others_ns = (settings.threads - 1) * gap_ns if settings.count else 0
    return max(sent_ns - others_ns, (source.result.output("sent") + source.result.output("unsent")) * gap_ns)


def warmed_ns(source: Endpoint) -> int | None:
    """From the agent's start to the end of its warm-up."""
    if source.result is None or not (threads := _threads([source])):
        return None
    if source.result.head["took_turns"]:  # it paused before its first slice
        return source.result.head["measure_ns"] - source.result.head["start_ns"]
    return int(min(thread["output"]["begin_ns"] for thread in threads) - source.result.head["start_ns"])


def _end_ns(thread: Thread) -> int:
    return int(max([thread["output"]["end_ns"], *(peer["last_ns"] for peer in thread["peers"])]))


def round_trips_ns(senders: list[Endpoint]) -> int:
    """From the first measured send to the last reply, or to the end of sending. The longest of the clocks."""
    clocks = filter(None, map(_threads, _by_clock(senders)))
    return max([0, *(max(map(_end_ns, g)) - min(t["output"]["begin_ns"] for t in g) for g in clocks)])


def loops(sender: Endpoint) -> list[Loop]:
    threads = _threads([sender])
    origin_ns = min((thread["output"]["begin_ns"] for thread in threads), default=0)
    return [loop for thread in threads if (loop := _loop(sender.settings, thread, origin_ns))]


def _loop(settings: Settings, thread: Thread, origin_ns: int) -> Loop | None:
    output, cycles = thread["output"], thread["cycles"]
    replies = sum(peer["received"] for peer in thread["peers"])
    # A `count` from a cold start has the path to itself, from its first send to its last reply.
    cycled = cycles["requests"] and (output["warm"] or not settings.count)
    requests = cycles["requests"] if cycled else output["sent"]
    span_ns: float = cycles["end_ns"] - cycles["begin_ns"] if cycled else _end_ns(thread) - output["begin_ns"]
    if not replies or span_ns <= 0:
        return None
    if not settings.count:
        # A thread joins in with its next reply. One that took over a cycle to do so was standing still.
        length = max(1, settings.flows * settings.depth // settings.threads)
        span_ns += max(0, output["begin_ns"] - origin_ns - span_ns * length / requests)
    in_flight = cycles["in_flight_ns"] / span_ns if cycled else None
    return Loop(output["begin_ns"], replies, requests / span_ns * replies / output["sent"], in_flight)


def closed_loop_ns(group: Group, senders: list[Endpoint]) -> float:
    """Loops that ran side by side add their rates. A late start or an early finish lowers the total."""
    clocks = [
        [loop for endpoint in endpoints for loop in loops(endpoint)] for endpoints in _by_clock(senders)
    ]
    if not (found := [loop for clock in clocks for loop in clock]):
        return round_trips_ns(senders)
    if group.settings.count:
        return max(
            max(loop.begin_ns + loop.replies / loop.replies_per_ns for loop in clock)
            - min(loop.begin_ns for loop in clock)
            for clock in filter(None, clocks)
        )
    together_ns = sum(loop.replies for loop in found) / sum(loop.replies_per_ns for loop in found)
    return together_ns + _skew_ns(senders)


def _skew_ns(senders: list[Endpoint]) -> int:
    """How far apart the senders on one clock were told to begin measuring."""
    begins = (
        [p.result.head["measure_ns"] for p in endpoints if p.result] for endpoints in _by_clock(senders)
    )
    return int(max((max(times) - min(times) for times in begins if times), default=0))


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
