"""An agent's result, decoded. The layouts are those of native/measure and native/agent/result.hpp."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict, cast

import numpy as np

from socklab.results.histogram import Histogram, Integers

SAMPLE_FIELDS = ("flow", "sequence", "time_ns", "rtt_ns", "part_ns")
INTERVAL_FIELDS = (
    *("messages", "bytes", "warmup_bytes", "delay_sum_ns", "delay_max_ns"),
    *("gauged", "retransmits", "cwnd_bytes", "srtt_ns"),
)


@dataclass(frozen=True)
class Delays:
    """A histogram, with what it takes to give an exact standard deviation."""

    histogram: Histogram
    sum_of_squares: float

    @classmethod
    def merged(cls, others: Iterable["Delays"]) -> "Delays":
        others = list(others)
        return cls(Histogram.merged(p.histogram for p in others), math.fsum(p.sum_of_squares for p in others))

    @property
    def stddev_ns(self) -> float | None:
        count, total = self.histogram.count, self.histogram.sum_ns
        if count < 2:
            return None
        return math.sqrt(max(0.0, self.sum_of_squares - total * total / count) / (count - 1))


class Output(TypedDict):
    """What a thread sent. `warm` counts the messages of the warm-up, which the other counters leave out."""

    sent: int
    warm: int
    first_warm: int
    """The part of `warm` in its first turn, or -1 if it never paused."""
    first_turn: int
    """All that it sent in that turn, or -1."""
    refused: int
    unsent: int
    port_waits: int
    backlog_ns: int
    begin_ns: int
    end_ns: int
    last_ns: int


OutputCount = Literal["sent", "warm", "refused", "unsent", "port_waits"]


class JitterSums(TypedDict):
    steps: int
    ipdv_sum_ns: int
    rfc3550_sum_ns: float


class Peer(TypedDict):
    """What a thread received from one peer."""

    received: int
    bytes: int
    duplicates: int
    reordered: int
    late: int
    first_bytes: int
    first_ns: int
    last_ns: int
    last_sent_ns: int
    warm_bytes: int
    closed_ns: int
    jitter: JitterSums
    delay: Delays
    arrivals: Integers
    """Rows of a time, and the bytes of a stream that had arrived by then."""


class Cycles(TypedDict):
    """The whole cycles of a closed loop. `in_flight_ns` is the integral of the requests in flight."""

    requests: int
    begin_ns: int
    end_ns: int
    in_flight_ns: int


class Dequeues(TypedDict):
    count: int
    messages: int
    least: int
    most: int


class Usage(TypedDict):
    """A value that the host cannot tell is negative."""

    thread_cpu_ns: int
    process_cpu_ns: int
    context_switches: int
    cpu: int
    numa_node: int


class ServerCounters(TypedDict):
    errors: int
    """The measured requests that failed. The next three count those of them that had no reply."""
    closed: int
    cut_off: int
    refused: int
    reconnects: int
    replies: list[int]
    """The count of measured replies for each `Reply::kind` of native/protocols/reply_reader.hpp."""
    first_error: str


class PatternCounters(TypedDict):
    """The measured requests of one entry of a mix that have ended."""

    sent: int
    bytes_sent: int
    bytes_received: int
    errors: int
    misses: int
    delay: Delays


class CpuReading(TypedDict):
    """What a program's processes used in `span_ns`, which ends with the traffic."""

    begin_ns: int
    span_ns: int
    spans: list[list[int]]
    """The beginning and the end of each part of `span_ns`."""
    cpu_ns: int
    busiest_thread_ns: int
    some_ended: bool


class ProgramReport(TypedDict):
    """What became of the command of a server or a proxy."""

    command: str
    listened: bool
    died: bool
    stopped: bool
    left_running: bool
    status: int | None
    """How the command had ended by itself. A negative number is a signal."""
    output: str
    truncated: bool
    holds_port: bool | None
    measured: CpuReading
    """From just before the planned end of the warm-up, and without the pauses between turns."""
    whole: CpuReading
    """From the start of the warm-up."""
    discards_children: bool


class ClientReport(TypedDict):
    """What became of the command of a client."""

    command: str
    status: int | None
    """How it had ended by itself. A negative number is a signal."""
    timed_out: bool
    flooded: bool
    stopped: bool
    left_running: bool
    begin_ns: int
    elapsed_ns: int
    cpu_ns: int | None
    """Of all its processes, from their start to their end."""
    stdout: str
    stderr: str
    truncated: bool


class Thread(TypedDict):
    output: Output
    server: ServerCounters
    patterns: list[PatternCounters]
    peers: list[Peer]
    parts: dict[str, Delays]
    """Parts of the round trip that the thread timed, by the prefix of their columns."""
    cycles: Cycles
    dequeues: Dequeues
    warm_received: int
    warm_handled: int
    strays: int
    answered: int
    flow_bytes: Integers
    flow_replies: Integers
    """How many measured requests of each flow had ended when the sending did."""
    samples: Integers
    series: Integers
    interval_ns: int
    stamped: list[int]
    stamped_limit: int
    tcp_limits: dict[str, int]
    features: dict[str, bool]
    counters: dict[str, int]
    totals: dict[str, int]
    """What the system counted for it, from the start to its end."""
    cpu_span_ns: int
    spans: list[int]
    """For a profile: where the blob has the beginning, the end and the earlier pauses of each slice."""
    usage: NotRequired[list[Usage]]
    """At the beginning and at the end of the measured phase."""
    retransmits: NotRequired[int]
    drops_before: NotRequired[int]


class Head(TypedDict):
    """What the agent reports for all of its threads."""

    start_ns: int
    measure_ns: int
    origin_ns: int
    min_rtt_ns: int
    srtt_ns: int
    host_load: list[str]
    host_load_ns: int
    network: NotRequired[list[dict[str, Any]]]
    hardware: dict[str, Any]
    slices: int
    """How many a sender measured, if it sends requests."""
    took_turns: bool
    options_after: dict[str, Any]
    evidence: dict[str, Any]
    """What its transport can show of the path that the messages took."""
    backend_evidence: NotRequired[dict[str, Any]]
    program: NotRequired[ProgramReport]
    client: NotRequired[ClientReport]


class AgentResult:
    def __init__(self, head: dict[str, Any], blob: bytes) -> None:
        self.head = cast("Head", head)
        self._integers = np.frombuffer(blob, dtype="<i8")
        self.threads = [self._decode(thread) for thread in head["threads"]]
        self.backend_threads = [self._decode(thread) for thread in head.get("backend_threads", [])]

    def array(self, reference: list[int], columns: int = 1) -> Integers:
        offset, count = reference
        return self._integers[offset : offset + count].reshape(-1, columns)

    def _decode(self, thread: dict[str, Any]) -> Thread:
        decoded = thread | {
            "peers": [
                peer | {"delay": self._delays(peer["delay"]), "arrivals": self.array(peer["arrivals"], 2)}
                for peer in thread["peers"]
            ],
            "patterns": [
                each | {"delay": self._delays(each["delay"])} for each in thread.get("patterns", ())
            ],
            "parts": {name: self._delays(sent) for name, sent in thread["parts"].items()},
            "flow_bytes": self.array(thread["flow_bytes"])[:, 0],
            "flow_replies": self.array(thread["flow_replies"])[:, 0],
            "samples": self.array(thread["samples"], len(SAMPLE_FIELDS)),
            "series": self.array(thread["series"], len(INTERVAL_FIELDS)),
        }
        return cast("Thread", decoded)

    def _delays(self, sent: dict[str, Any] | None) -> Delays:
        if sent is None:
            return Delays(Histogram.of([]), 0.0)
        buckets, counts = self.array(sent["pairs"], 2).T.copy()
        histogram = Histogram(buckets, counts, sent["min_ns"], sent["max_ns"], sent["sum_ns"])
        return Delays(histogram, sent["sum_of_squares"])
