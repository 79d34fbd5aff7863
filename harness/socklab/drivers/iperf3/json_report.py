"""What one side of an iperf3 test reported, in a form that is the same for every version.

Figures come from the streams and not from the sums. With --bidir, versions 3.7 to 3.10 give both
directions' sums the same keys, and a UDP `sum` has the sender's bytes over the receiver's time.

An import is known again by a digest of its report's `repr`, so a new field stays out of that.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from socklab.drivers.iperf3.documents import Document
from socklab.hosts.access.process import one_line
from socklab.measurement.traffic import quotient, sum_if_known

WayName = Literal["forward", "reverse"]
"""Forward is from the client to the server."""

_LARGEST = 2**62
"""iperf3 prints a count that has become negative as an unsigned number."""
_LAST_SECOND = 253_402_300_799  # of the year 9999
_LONGEST_S = 10**9
_MOST_CHARACTERS = 300


@dataclass(frozen=True)
class Interval:
    """One direction's traffic at this side, from the end of the interval before it."""

    end_s: float
    bytes: int
    retransmits: int | None
    cwnd_bytes: float | None
    srtt_us: float | None
    jitter_ms: float | None
    datagrams: int | None = field(default=None, repr=False)
    """How far the sequence numbers advanced."""
    gaps: int | None = field(default=None, repr=False)
    """It is negative if more datagrams of earlier intervals came late than went missing."""


@dataclass(frozen=True)
class Amount:
    bytes: int
    seconds: float


@dataclass(frozen=True)
class Direction:
    """What this side knows about one direction. None stands for whatever it did not learn."""

    sends: bool
    intervals: tuple[Interval, ...]
    sent: Amount | None = None
    received: Amount | None = None
    flow_bytes: tuple[int, ...] = ()
    retransmits: int | None = None
    least_rtt_us: float | None = None
    datagrams: int | None = None
    gaps: int | None = None
    """The datagrams that were missing before the last one that arrived."""
    reordered: int | None = None
    jitter_ms: float | None = None


@dataclass(frozen=True)
class Options:
    """What the client asked for. `rate_bps` is for each stream, and is None where it was not recorded."""

    udp: bool
    streams: int
    size: int
    omit_s: int
    duration_s: int
    bytes: int
    blocks: int
    rate_bps: int | None
    fq_rate_bps: int
    buffer: int
    mss: int
    tos: int
    gso: bool
    gro: bool


@dataclass(frozen=True)
class Report:
    is_client: bool
    version: str
    system: str
    cookie: str
    """Both sides of a test have the same."""
    started_s: float
    host: str
    peer: str
    options: Options
    directions: dict[WayName, Direction]
    congestion: str | None
    cpu_percent: float | None
    """Of one CPU, for this side's process."""
    error: str | None
    of_server: "Report | None"
    """The server's own report, which a client has with --get-server-output."""
    interrupted: bool = field(default=False, repr=False)
    """The two sides then never exchanged their counts, and each stopped counting at another time."""
    buffers: tuple[float | None, float | None] = field(default=(None, None), repr=False)
    """The sizes of the send buffer and the receive buffer, as the kernel reported them."""

    def is_at_least(self, *version: int) -> bool:
        return version_of(self.version) >= version


def version_of(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", text)[:2]))


def error_of(document: Document) -> str | None:
    return _text(document.get("error")) or None


def read_report(document: Document) -> Report | None:
    """None if no test began. Raises ValueError if the document is not as iperf3 writes it."""
    try:
        return _report(document) if "test_start" in document.get("start", {}) else None
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from None
    except (TypeError, AttributeError, IndexError, RecursionError):
        raise ValueError("it does not have the structure that iperf3 writes") from None


def _report(document: Document) -> Report:
    start, end = document["start"], document.get("end") or {}
    is_client, options = "connecting_to" in start, _options(start)
    system = _text(start.get("system_info"))
    connection = (start.get("connected") or [{}])[0]
    peer = start["connecting_to" if is_client else "accepted_connection"]["host"]
    stamp = start["timestamp"]
    started_s = (_number(stamp, "timemillisecs") or 0) / 1000 or _required(stamp, "timesecs")
    if started_s > _LAST_SECOND:
        raise ValueError("its timestamp is not a time")
    error = error_of(document) or (None if end.get("streams") else "the result ends before its summary")
    directions = _directions(document, is_client, options, finished=not error)
    endless = start["test_start"].get("duration") == 0 and not (options.bytes or options.blocks)
    # iperf3 prints a summary after a signal, and none after a failure. After SIGKILL it prints nothing.
    stopped_by_user = bool(end.get("streams")) or not error_of(document)
    as_planned = endless and stopped_by_user and all(each.intervals for each in directions.values())
    congestion = _text(end.get("sender_tcp_congestion")) or None
    embedded = document.get("server_output_json") if is_client else None
    of_server = read_report(embedded) if embedded else None
    return Report(
        is_client=is_client,
        version=_text(start.get("version")).removeprefix("iperf").replace("version", "").strip(),
        system=system,
        cookie=_text(start.get("cookie")),
        started_s=started_s,
        host=next(iter(system.split()[1:]), "") or _text(connection.get("local_host")) or "unknown",
        peer=_text(peer).removeprefix("::ffff:") or "unknown",
        options=options,
        directions=directions,
        congestion=congestion,
        cpu_percent=_number(end.get("cpu_utilization_percent") or {}, "host_total"),
        error=None if as_planned else error,
        of_server=of_server if of_server and not (of_server.error or of_server.is_client) else None,
        interrupted=bool(error),
        buffers=(_number(start, "sndbuf_actual"), _number(start, "rcvbuf_actual")),
    )


def _options(start: Document) -> Options:
    test = start["test_start"]
    if test["protocol"] not in ("TCP", "UDP"):
        raise ValueError(f"it is a test of {_text(test['protocol'])}, and socklab reads only TCP and UDP")
    if _required(test, "blksize") < 1 or _required(test, "num_streams") < 1:
        raise ValueError("its 'blksize' or its 'num_streams' is 0")

    def whole(key: str, of: Document = test) -> int:
        return int(_number(of, key) or 0)

    rates = [_number(part, "target_bitrate") for part in (test, start)]
    return Options(
        udp=test["protocol"] == "UDP",
        streams=whole("num_streams"),
        size=whole("blksize"),
        omit_s=whole("omit"),
        duration_s=whole("duration"),
        bytes=whole("bytes"),
        blocks=whole("blocks"),
        rate_bps=next((int(rate) for rate in rates if rate is not None), None),
        fq_rate_bps=whole("fqrate"),
        buffer=whole("sock_bufsize", start),
        mss=whole("tcp_mss", start),
        tos=whole("tos"),
        gso=bool(whole("gso")),
        gro=bool(whole("gro")),
    )


def _directions(
    document: Document, is_client: bool, options: Options, *, finished: bool
) -> dict[WayName, Direction]:
    start, end = document["start"], document.get("end") or {}
    test = start["test_start"]
    if test.get("bidir") or len(start.get("connected") or ()) == 2 * options.streams:
        ways: tuple[WayName, ...] = ("forward", "reverse")
    elif "reverse" in test:
        ways = ("reverse",) if test["reverse"] else ("forward",)
    else:
        ways = ("forward",) if _seems_to_send(document, options.udp) == is_client else ("reverse",)
    directions = {}
    for way in ways:
        sends = (way == "forward") == is_client
        mark = sends if len(ways) > 1 else None
        intervals = _intervals(document.get("intervals") or [], mark)
        if not finished:
            directions[way] = _interrupted(intervals, sends)
            continue
        streams = [s for s in end["streams"] if _is_marked(s["udp" if options.udp else "sender"], mark)]
        if len(streams) != options.streams:
            raise ValueError(f"its summary has {len(streams)} of {options.streams} streams")
        if options.udp:
            total = end.get("sum_received_bidir_reverse" if way == ways[-1] != ways[0] else "sum_received")
            directions[way] = _udp([s["udp"] for s in streams], total, intervals, sends, is_client)
        else:
            directions[way] = _tcp(streams, intervals, sends, is_client)
    return directions


def _seems_to_send(document: Document, udp: bool) -> bool:
    """The first versions do not record -R. Only a receiver has jitter, and only a sender retransmits."""
    streams = [stream for each in document.get("intervals") or [] for stream in each["streams"]]
    on_linux = _text(document["start"].get("system_info")).startswith("Linux")
    if not streams or not (udp or on_linux or "retransmits" in streams[0]):
        raise ValueError("this early version of iperf3 did not record which side sent")
    return "jitter_ms" not in streams[0] if udp else "retransmits" in streams[0]


def _is_marked(stream: Document, sends: bool | None) -> bool:
    return sends is None or stream["sender"] == sends


def _intervals(listed: list[Document], sends: bool | None) -> tuple[Interval, ...]:
    """Only `end` is used. After -O, the first `start` and `seconds` can include omitted time."""
    found: list[Interval] = []
    for each, before in zip(listed, [None, *listed], strict=False):
        streams = [s for s in each["streams"] if _is_marked(s, sends) and not s.get("omitted")]
        if not streams or each == before:  # when its peer is interrupted, a side repeats its last interval
            continue
        end_s = _seconds(streams[0], "end")
        if end_s < (found[-1].end_s if found else 0):
            raise ValueError("its intervals are not in order")
        moved = int(sum(_required(stream, "bytes") for stream in streams))
        cwnd_bytes, srtt_us, jitter_ms = (_mean(streams, key) for key in ("snd_cwnd", "rtt", "jitter_ms"))
        again, datagrams = _total(streams, "retransmits"), _total(streams, "packets")
        found.append(Interval(end_s, moved, again, cwnd_bytes, srtt_us, jitter_ms, datagrams, _gaps(streams)))
    return tuple(found)


def _gaps(streams: list[Document]) -> int | None:
    values = [stream.get("lost_packets") for stream in streams]
    known = [each for each in values if isinstance(each, int | float) and abs(each) < _LARGEST]
    return int(sum(known)) if len(known) == len(values) else None


def _interrupted(intervals: tuple[Interval, ...], sends: bool) -> Direction:
    """Its summary has zeros for the other side, and may have bytes that came after its own end."""
    if not intervals:
        return Direction(sends, ())
    moved = Amount(sum(each.bytes for each in intervals), intervals[-1].end_s)
    if sends:
        return Direction(
            sends, intervals, moved, retransmits=sum_if_known(each.retransmits for each in intervals)
        )
    gaps = sum_if_known(each.gaps for each in intervals)
    return Direction(sends, intervals, received=moved, gaps=gaps and max(gaps, 0))


def _tcp(streams: list[Document], intervals: tuple[Interval, ...], sends: bool, is_client: bool) -> Direction:
    """A server prints its summary before it has the client's, and so gives the client's counts as 0."""
    senders, receivers = ([stream[end] for stream in streams] for end in ("sender", "receiver"))
    knows_sent, knows_received = is_client or sends, is_client or not sends
    return Direction(
        sends,
        intervals,
        sent=_amount(senders) if knows_sent else None,
        received=_amount(receivers) if knows_received else None,
        flow_bytes=tuple(int(_required(each, "bytes")) for each in receivers) if knows_received else (),
        retransmits=_total(senders, "retransmits") if knows_sent else None,
        least_rtt_us=_mean(senders, "min_rtt") or None,
    )


def _udp(
    streams: list[Document],
    total: Document | None,
    intervals: tuple[Interval, ...],
    sends: bool,
    is_client: bool,
) -> Direction:
    """A stream's bytes are the sender's. Before 3.11, only the receiver's intervals have its bytes."""
    sent = _amount(streams) if is_client or sends else None
    if sends and not is_client:
        return Direction(sends, intervals, sent)
    received = _amount([total]) if total else None
    if not total and not sends and intervals:
        received = Amount(sum(each.bytes for each in intervals), intervals[-1].end_s)
    return Direction(
        sends,
        intervals,
        sent,
        received,
        datagrams=_total([total] if total else streams, "packets"),
        gaps=_total(streams, "lost_packets"),
        reordered=None if sends else _total(streams, "out_of_order"),  # the client is not told of them
        jitter_ms=_mean(streams, "jitter_ms"),
    )


def _amount(streams: list[Document]) -> Amount:
    """`end` is the time at the end that counted. A receiver's `seconds` is that of the reporting side."""
    return Amount(int(sum(_required(each, "bytes") for each in streams)), _seconds(streams[0], "end"))


def _number(part: Document, key: str) -> float | None:
    value = part.get(key)
    known = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST
    return value if known else None


def _required(part: Document, key: str) -> float:
    if (value := _number(part, key)) is None:
        raise ValueError(f"its {key!r} is {_text(repr(part[key]))[:40]}, which is not a count or a time")
    return value


def _seconds(part: Document, key: str) -> float:
    if (value := _required(part, key)) > _LONGEST_S:
        raise ValueError(f"its {key!r} is {value:g} seconds, which no test lasts")
    return round(value, 9)


def _total(streams: list[Document], key: str) -> int | None:
    values = [_number(stream, key) for stream in streams]
    return None if None in values else int(sum(filter(None, values)))


def _mean(streams: list[Document], key: str) -> float | None:
    return quotient(sum_if_known(_number(stream, key) for stream in streams), len(streams))


def _text(value: Any) -> str:
    return one_line(value[:_MOST_CHARACTERS]) if isinstance(value, str) else ""
