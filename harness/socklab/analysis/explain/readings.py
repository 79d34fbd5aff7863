"""How the figure of each signal is worked out from one trial. None means that the trial cannot tell."""

from socklab.analysis.explain.observations import Observation, quotient
from socklab.measurement.tolerances import BUSY, NOTICEABLE
from socklab.results.metrics import COSTED_ROLES

_LEAST_QUEUED_SEGMENTS = 6  # fewer are only the wait for a delayed ACK
_LASTING_QUEUE_NS = 2_000_000  # a shorter wait can be the scheduler's, and need not be a queue's
PART = 0.15  # of the time: the kernel only samples how time divides, so less is lost in its error
FULL_BUFFER = 0.8  # the kernel frees and refills a send buffer in pieces, so it never looks quite full
_HEADER_BYTES = 66
"""Those of Ethernet, IPv4 and TCP with timestamps."""
WAKING_NS = 20_000  # waking an idle CPU takes up to this long


def throttled_ns(role: str, seen: Observation) -> float | None:
    stopped_ns = seen.figure(f"{role}_throttled_ns")
    return 0 if stopped_ns is None and seen.own(role, "messages") is not None else stopped_ns


def throttled_share(role: str, seen: Observation) -> float | None:
    return quotient(throttled_ns(role, seen), seen.figure("elapsed_ns"))


def waiting_odds(role: str, seen: Observation) -> float | None:
    """The time spent waiting for a CPU over all other time. Unlike a share, it grows on a busy host too.

    Waking an idle CPU counts as waiting as well. That is brief, and is left to the signal of wake-ups.
    """
    share = quotient(seen.per_message(role, "runnable_ns"), seen.message_ns)
    if share is None:
        return None
    runs = (seen.own(role, "wake_ups") or 0) + (seen.own(role, "preemptions") or 0)
    share = min(share / (seen.greatest(role, "threads") or 1), 0.99)
    return share / (1 - share) if (seen.own(role, "runnable_ns") or 0) >= WAKING_NS * runs else 0


def cpu_per_message_ns(role: str, seen: Observation) -> float | None:
    return None if seen.polls(role) else seen.figure(f"{role}_cpu_per_message_ns")


def part_of_cpu_ns(role: str, part: str, seen: Observation) -> float | None:
    """The kernel only samples how the time divides, so the total comes from its exact clock."""
    cpu_ns = cpu_per_message_ns(role, seen)
    user_ns, system_ns = seen.own(role, "user_ns"), seen.own(role, "system_ns")
    if cpu_ns is None or user_ns is None or system_ns is None:
        return None
    return quotient(cpu_ns * (user_ns if part == "user" else system_ns), user_ns + system_ns)


def system_calls(role: str, seen: Observation) -> float | None:
    return None if seen.polls(role) else seen.per_message(role, "system_calls")


def per_event(role: str, above: str, below: str | None, seen: Observation) -> float | None:
    """One hardware event for each of another, or without that for each nanosecond."""
    rates = [
        quotient(*seen.hardware(role, event) or (None, None)) if event else 1 for event in (above, below)
    ]
    return None if seen.polls(role) else quotient(*rates)


def limited(by: str, seen: Observation) -> float | None:
    """Only a stream has data to send at all times, so that the kernel's share is one of the whole trial."""
    if seen.proxied:
        return None
    share = quotient(seen.tcp_total(f"{by}_ns"), seen.tcp_total("busy_ns"))
    if share is None or not seen.figure("rtt_mean_ns"):
        return share
    busy = quotient(seen.tcp_total("busy_ns"), seen.tcp_total("flows")) or 0
    return share * min(1, busy / (seen.figure("elapsed_ns") or 1))


def _wanted_ns(role: str, seen: Observation) -> float:
    """How long the role had or wanted a CPU for each message."""
    return (cpu_per_message_ns(role, seen) or 0) + (seen.per_message(role, "runnable_ns") or 0)


def _reader_is_busy(seen: Observation) -> bool:
    """Whether the end that reads the most has no time to spare."""
    source = max(seen.sources, key=lambda agent: seen.tcp(agent, "bytes_acked") or 0, default=None)
    role = "receiver" if source is None or source["role"] == "sender" else "sender"
    return _wanted_ns(role, seen) >= BUSY * (seen.gap_ns or 0) * (seen.greatest(role, "threads") or 1)


def window_full(reader_busy: bool, seen: Observation) -> float | None:
    share = limited("receive_window", seen)
    return share and (share if _reader_is_busy(seen) == reader_busy else 0)


def resent_share(seen: Observation) -> float | None:
    """Slow start often ends in loss, so a stream's warm-up is left out."""
    resent, segments = seen.tcp_total("retransmits"), seen.tcp_total("data_segments_sent")
    if (measured := seen.figure("retransmits")) is None or resent is None or segments is None:
        return quotient(resent, segments)
    first_sends = quotient(
        (seen.figure("bytes_sent") or 0) * (segments - resent), seen.tcp_total("bytes_acked")
    )
    return first_sends and measured / (first_sends + measured)


def loss(seen: Observation) -> float | None:
    """The datagrams that never arrived, and that neither end's kernel is known to have dropped."""
    if seen.tcp_total("data_segments_sent") or seen.figure("lost") is None:
        return None
    elsewhere = sum(seen.figure(column) or 0 for column in ("lost_overflow", "lost_refused", "late"))
    lost = (seen.figure("lost") or 0) - elsewhere - _overflowed_replies(seen)
    return quotient(max(lost, 0), seen.figure("sent"))


def _socket_drops(seen: Observation) -> float | None:
    drops = [(agent["evidence"] or {}).get("socket_drops") for agent in seen.agents]
    return sum(sum(each) for each in drops if each) if any(drops) else None


def _overflowed_replies(seen: Observation) -> float:
    """`lost_overflow` is a flood's. Otherwise the sockets' counts tell, which include the warm-up."""
    if seen.figure("lost_overflow") is not None:
        return 0
    return min(_socket_drops(seen) or 0, seen.figure("lost") or 0)


def overflow(seen: Observation) -> float | None:
    if seen.figure("lost_overflow") is None and _socket_drops(seen) is None:
        return None
    return quotient((seen.figure("lost_overflow") or 0) + _overflowed_replies(seen), seen.figure("sent"))


def queued_ns(seen: Observation) -> float | None:
    """How much longer than the least the delay was. TCP's own estimate leaves out the wait in its buffers."""
    if seen.served:
        return None
    own = [agent["own_counters"] or {} for agent in seen.sources]
    if seen.sources and (seen.proxied or not all("srtt_ns" in each and "min_rtt_ns" in each for each in own)):
        return None
    if not seen.sources:
        delay = "rtt" if seen.figure("rtt_p50_ns") else "one_way"
        usual_ns, least_ns = seen.figure(f"{delay}_p50_ns"), seen.figure(f"{delay}_min_ns")
        return None if usual_ns is None or least_ns is None else usual_ns - least_ns
    queue_ns: float = max(0, own[0]["srtt_ns"] - own[0]["min_rtt_ns"])
    if seen.delay_ns:  # the reply carries the ACK, so TCP's round trip includes the other end's time
        serving_ns = sum(_wanted_ns(role, seen) for role in COSTED_ROLES if role != "sender")
        return max(0, min(queue_ns, seen.delay_ns) - serving_ns)
    # With little in flight, it is a delayed ACK that lengthens the round trip of a stream.
    segment = quotient(seen.tcp_total("bytes_acked"), seen.tcp_total("data_segments_sent")) or 0
    queued_bytes = queue_ns * (seen.figure("goodput_bps") or 0) / 8e9
    return queue_ns if queued_bytes >= _LEAST_QUEUED_SEGMENTS * segment else 0


def server_wait_ns(seen: Observation) -> float | None:
    """The part of a server's usual round trip that neither the path nor any role's CPU accounts for."""
    usual_ns = seen.figure("service_p50_ns") or seen.figure("rtt_p50_ns")
    if not seen.served or usual_ns is None:
        return None
    return max(0, usual_ns - (path_ns(seen) or 0) - sum(_wanted_ns(role, seen) for role in COSTED_ROLES))


def path_ns(seen: Observation) -> float | None:
    if not seen.sources:  # a server's least round trip includes the server's own time
        return None if seen.served else seen.figure("rtt_min_ns") or seen.figure("one_way_min_ns")
    hops = seen.agents if seen.proxied else seen.sources[:1]
    by_role = {agent["role"]: (agent["own_counters"] or {}).get("min_rtt_ns") for agent in hops}
    return sum(filter(None, by_role.values())) or None


def share_of_send_buffer(least: float, seen: Observation) -> float | None:
    """What the path holds of a stream without any queue, over its send buffers, or 0 below `least`.

    The kernel counts no waiting for a buffer that is smaller than one send.
    """
    if seen.delay_ns or seen.proxied or len(seen.sources) != 1:
        return None
    effective = (seen.sources[0]["options"] or {}).get("send_buffer", {}).get("effective") or 0
    in_flight = (seen.figure("goodput_bps") or 0) / 8e9 * (path_ns(seen) or 0)
    share = quotient(in_flight, 2 * effective * (seen.tcp_total("flows") or 0))
    return share and (share if share >= least else 0)


def _fills_path(seen: Observation) -> bool:
    """Whether a stream kept a queue filled, and no window or buffer held it up."""
    if seen.delay_ns or not seen.sources or (queued_ns(seen) or 0) < _LASTING_QUEUE_NS:
        return False
    held = (limited("receive_window", seen), limited("send_buffer", seen))
    return max(share or 0 for share in held) < PART and not share_of_send_buffer(FULL_BUFFER, seen)


def header_share(seen: Observation) -> float | None:
    segments = (seen.tcp_total("data_segments_sent") or 0) - (seen.tcp_total("retransmits") or 0)
    payload = quotient(seen.tcp_total("bytes_acked"), segments)
    return _HEADER_BYTES / (_HEADER_BYTES + payload) if payload and _fills_path(seen) else None


def megabyte_ns(seen: Observation) -> float | None:
    """How long a full path takes for a megabyte, with its headers."""
    headers = header_share(seen)
    return None if headers is None else quotient(8e15 * (1 - headers), seen.figure("goodput_bps"))


def error_share(seen: Observation) -> float | None:
    errors = seen.figure("errors")
    return quotient(errors, (errors or 0) + (seen.figure("received") or 0))


def sends_per_segment(seen: Observation) -> float | None:
    """A stream gains by joining its sends, so this is a sign only where messages are timed."""
    ratios = [
        quotient((agent["own_counters"] or {}).get("sends"), seen.tcp(agent, "data_segments_sent"))
        for agent in seen.sources
        if agent["role"] == "sender" or "backend" not in agent["evidence"]
    ]
    return max((max(1, each) for each in ratios if each), default=None) if seen.delay_ns else None


def cycle_ns(role: str, seen: Observation) -> float | None:
    return quotient(1, per_event(role, "cycles", None, seen))


def per_message(role: str, name: str, seen: Observation) -> float | None:
    return seen.per_message(role, name)


def share_of_cpus(role: str, column: str, seen: Observation) -> float | None:
    return quotient(seen.greatest(role, column), 100)


def share_of(column: str, whole: str, seen: Observation) -> float | None:
    return quotient(seen.figure(column), seen.figure(whole))


def share_of_segments(names: tuple[str, ...], seen: Observation) -> float | None:
    """These events of `TcpExt` for each segment that was delivered, on the host where that is greatest.

    The sending host counts both, from the ACKs that it gets. One that only answered the controller is
    left out.
    """
    hosts = [agent["shared_counters"] or {} for agent in seen.agents]
    delivered = [host.get("TcpExt.TCPDelivered", 0) for host in hosts]
    shares = (
        sum(host.get(f"TcpExt.{name}", 0) for name in names) / count
        for host, count in zip(hosts, delivered, strict=True)
        if count > max(delivered) * NOTICEABLE
    )
    return max(shares, default=None) if seen.sources else None
