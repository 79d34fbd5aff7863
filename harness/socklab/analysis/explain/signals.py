"""The signs that can explain a difference, each as a number that one trial gives.

A higher value is always the worse one. Their order is that of cause before consequence: a shaper fills a
queue, a full queue drops packets, and loss makes TCP join its sends.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from socklab.analysis.explain import readings
from socklab.analysis.explain.observations import Observation, quotient
from socklab.analysis.explain.readings import PART, WAKING_NS
from socklab.measurement.tolerances import MATERIAL, NOTICEABLE
from socklab.results.metrics import COSTED_ROLES

Reading = Callable[[Observation], float | None]
Scale = Literal["time", "delay", "share", "sign"]
"""How a change is set against the slowdown.

- "time": it is time that each message takes.
- "delay": it is time that each message spends on its way.
- "share": it is a share of all the time.
- "sign": it is a count. Unless its cost is known, it may account for all.
"""

_REORDERING = ("TCPSACKReorder", "TCPRenoReorder", "TCPTSReorder")
_NO_MEMORY = ("RcvPruned", "OfoPruned", "TCPRcvQDrop", "TCPOFODrop", "TCPBacklogDrop")
_LEAST_RTO_NS, _FIRST_RTO_NS = 200e6, 1e9  # Linux's TCP_RTO_MIN and TCP_TIMEOUT_INIT
# The least changes that several signals share. They choose what an explanation mentions, and no verdict.
_STALLS = 0.0001  # for each message: one such wait lasts as long as thousands of messages
_RARE = 0.001  # for each message, segment or instruction: so much loss reaches p99.9, and slows TCP down
_OFTEN = 0.2  # for each message or instruction: a cheap event matters only if it is this common
_QUEUED_NS = 250_000  # a busy host delays an ACK or a reply by less than this without any queue
_PATH_NS = 150_000  # the least delay is steadier than the usual one, so a smaller change of it shows
_BURSTY = 2  # rare events come in bursts, so their count must double
_RESTLESS = 1.5  # for a figure that depends on the scheduler or on the caches

_FIND_REORDERING = "Look for a bond, a route or a queue that spreads one flow over several paths."
_FIND_LOSS = "Find the loss on the path, or try another `congestion`."
_RAISE_SEND_BUFFER = "Raise `send_buffer`, or net.ipv4.tcp_wmem."
_LESS_WORK = "Lessen its work for each message, or spread that over more `flows` and `threads`."


@dataclass(frozen=True)
class Signal:
    name: str
    read: Reading
    unit: str
    scale: Scale
    floor: float
    """The least change that is worth a mention."""
    says: str
    """A sentence without its end, with a place for the figure."""
    advice: str = ""
    tested: Reading | None = None
    """What must differ, if not the figure itself. A time for each message grows whenever the rate falls."""
    factor: float = 1.25
    """The least ratio that is worth a mention."""
    cost_ns: float | None = None
    """For a count, about the most that one event costs."""
    shared: bool = False
    """Whether other programs on the host add to it."""
    unless: str | None = None
    """The finer signal that takes its place where both sides have that."""
    parts: tuple[str, ...] = ()
    """The signals that add up to it. They take its place where they show most of its change."""
    either_way: bool = False
    """Whether more of it can also make a case look better."""


def _of_each_role(role: str) -> dict[str, Signal]:
    # fmt: off
    signals = [
        Signal("cpu_quota", partial(readings.throttled_ns, role), "ns", "share", MATERIAL,
               f"A CPU quota stopped the {role} for {{}} in each trial",
               "Raise or remove the quota of its cgroup.", tested=partial(readings.throttled_share, role)),
        Signal("cpu_wait", partial(readings.per_message, role, "runnable_ns"), "ns", "time", PART,
               f"The {role} was ready to run but waited for a busy CPU for {{}} a message",
               f"Give it a core that nothing else uses, with `{role}.cpus`.",
               tested=partial(readings.waiting_odds, role), factor=_RESTLESS),
        Signal("neighbours", partial(readings.share_of_cpus, role, "cpus_other_percent"), "ratio", "share",
               PART, f"Other programs took {{}} of the {role}'s CPUs",
               f"Stop them, or choose other `{role}.cpus`."),
        Signal("steal", partial(readings.share_of_cpus, role, "cpus_steal_percent"), "ratio", "share", PART,
               f"The hypervisor took {{}} of the {role}'s CPUs", "Use a host with dedicated cores."),
        Signal("user_time", partial(readings.part_of_cpu_ns, role, "user"), "ns", "time", PART,
               f"The {role}'s own code took {{}} of CPU time a message", _LESS_WORK, factor=_RESTLESS),
        Signal("cpu_time", partial(readings.cpu_per_message_ns, role), "ns", "time", PART,
               f"The {role} took {{}} of CPU time a message",
               parts=(f"{role}_user_time", f"{role}_system_time")),
        Signal("system_calls", partial(readings.system_calls, role), "number", "sign", _OFTEN,
               f"The {role} made {{}} system calls a message",
               'Try a larger `batch` or `depth`, another `wait`, or `engine = "uring"`.', cost_ns=5_000),
        Signal("wake_ups", partial(readings.per_message, role, "wake_ups"), "number", "sign", _OFTEN,
               f"The {role} slept and was woken {{}} times a message",
               f'Try `{role}.wait = "spin"` or `"hybrid"`.', factor=_RESTLESS, cost_ns=30_000),
        Signal("system_time", partial(readings.part_of_cpu_ns, role, "system"), "ns", "time", PART,
               f"The kernel took {{}} of the {role}'s CPU time a message"),
        Signal("migrations", partial(readings.per_message, role, "migrations"), "number", "sign", NOTICEABLE,
               f"The {role} moved to another CPU {{}} times a message", f"Pin it with `{role}.cpus`.",
               factor=_BURSTY, cost_ns=100_000),
        Signal("cache_misses", partial(readings.per_event, role, "cache_misses", "instructions"), "number",
               "sign", _RARE, f"In the warm-up, the {role} missed the last cache {{}} times an instruction",
               factor=_RESTLESS),
        Signal("branch_misses", partial(readings.per_event, role, "branch_misses", "instructions"), "number",
               "sign", _RARE, f"In the warm-up, the {role} mispredicted {{}} branches an instruction",
               factor=_RESTLESS),
        Signal("stalls", partial(readings.per_event, role, "cycles", "instructions"), "number", "sign",
               _OFTEN, f"In the warm-up, the {role} took {{}} cycles an instruction"),
        Signal("clock", partial(readings.cycle_ns, role), "ns", "sign", 0,
               f"In the warm-up, a cycle of the {role}'s CPU took {{}}", "Use the performance governor.",
               factor=1 + MATERIAL),
    ]
    # fmt: on
    return {each.name: replace(each, name=f"{role}_{each.name}") for each in signals}


_BY_ROLE = [_of_each_role(role) for role in COSTED_ROLES]


def _roles(*names: str) -> Iterator[Signal]:
    return (signals[name] for name in names for signals in _BY_ROLE)


# fmt: off
SIGNALS = (
    Signal("errors", readings.error_share, "ratio", "sign", NOTICEABLE,
           "Errors made up {} of the server's replies", "The trial's `reason` has the first of them.",
           either_way=True),
    Signal("misses", partial(readings.share_of, "misses", "received"), "ratio", "sign", NOTICEABLE,
           "Misses made up {} of the server's replies", "Store the keys before they are read.",
           either_way=True),
    *_roles("cpu_quota"),
    Signal("fragments", lambda seen: seen.shared(("Ip.", "Ip6."), ("FragCreates", "ReasmReqds")), "number",
           "sign", _OFTEN, "IP cut up or put together {} fragments a message",
           "Lower `size` to fit the path's MTU, or raise `mtu`.", shared=True),
    *_roles("cpu_wait"),
    Signal("socket_overflow", readings.overflow, "ratio", "sign", NOTICEABLE,
           "A UDP socket had no room for {} of the datagrams",
           "Raise `recv_buffer`, or read faster with `batch` or `threads`.", factor=_RESTLESS),
    Signal("slow_reader", partial(readings.window_full, True), "ratio", "share", PART,
           "The full receive window of a busy reader held TCP up for {} of the time",
           _LESS_WORK),
    *_roles("user_time", "cpu_time"),
    Signal("path_delay", readings.path_ns, "ns", "delay", _PATH_NS, "The least delay on the path was {}"),
    Signal("shaper", lambda seen: seen.shared("qdisc.", ".overlimits"), "number", "sign", MATERIAL,
           "A shaper on the host held packets back {} times a message",
           "Look at its rate and its queue with `tc -s qdisc`.", shared=True),
    Signal("headers", readings.header_share, "ratio", "share", NOTICEABLE,
           "The path was full, and the headers of TCP's segments took about {} of it", "Raise `mtu`."),
    Signal("full_path", readings.megabyte_ns, "ns", "sign", 0,
           "The path was full, and took {} to carry a megabyte",
           "Its slowest link, or other traffic on that link, is the limit.", factor=1 + MATERIAL),
    Signal("ecn_marks", partial(readings.share_of_segments, ("TCPDeliveredCE",)), "ratio", "sign", _RARE,
           "The ACKs of {} of TCP's segments reported an ECN mark",
           "TCP slows down for a mark as for a loss. Find the queue that marks, or try another `congestion`.",
           factor=_BURSTY, shared=True),
    Signal("reordering", partial(readings.share_of_segments, _REORDERING), "ratio", "sign", _RARE,
           "TCP noticed reordering for {} of its segments", _FIND_REORDERING, factor=_BURSTY, shared=True),
    Signal("queue", readings.queued_ns, "ns", "delay", _QUEUED_NS, "Packets waited in a queue for {}",
           "Lower the load, or shorten the queue of the bottleneck, such as a shaper's.", factor=_BURSTY),
    Signal("server_wait", readings.server_wait_ns, "ns", "delay", _QUEUED_NS,
           "A request waited for {} in the server or on its way",
           "Look for what the server waits for, such as a worker, a lock, a disk or another service.",
           factor=_RESTLESS),
    Signal("receive_window", partial(readings.window_full, False), "ratio", "share", PART,
           "The receive window held TCP up for {} of the time",
           "Raise the receive buffer: `recv_buffer`, or net.ipv4.tcp_rmem."),
    Signal("send_buffer", partial(readings.limited, "send_buffer"), "ratio", "share", PART,
           "The send buffer held TCP up for {} of the time",
           _RAISE_SEND_BUFFER),
    Signal("send_buffer_in_flight", partial(readings.share_of_send_buffer, 0), "ratio", "sign", _OFTEN,
           "The data in flight came to {} of the send buffer", _RAISE_SEND_BUFFER,
           tested=partial(readings.share_of_send_buffer, readings.FULL_BUFFER)),
    Signal("checksum_errors", lambda seen: seen.shared(("Tcp.", "Udp.", "Udp6.", "IpExt."), "InCsumErrors"),
           "number", "sign", _RARE, "{} packets a message had a wrong checksum",
           "Check the cables, and the checksum offloads.", factor=_BURSTY, shared=True),
    Signal("tcp_memory_drops", lambda seen: seen.shared("TcpExt.", _NO_MEMORY), "number", "sign", _RARE,
           "A TCP socket lacked the memory for a segment {} times a message",
           "Raise `recv_buffer`, net.ipv4.tcp_rmem or net.ipv4.tcp_mem.", factor=_BURSTY, shared=True),
    Signal("retransmits", readings.resent_share, "ratio", "sign", _RARE,
           "TCP took {} of its segments for lost, and sent them again", _FIND_LOSS, factor=_BURSTY),
    Signal("retransmits_per_message", lambda seen: quotient(seen.figure("retransmits"), seen.figure("sent")),
           "number", "sign", _RARE, "TCP took {} segments a message for lost, and sent them again",
           _FIND_LOSS, factor=_BURSTY, unless="retransmits"),
    Signal("timeouts", lambda seen: seen.shared("TcpExt.TCPTimeouts"), "number", "sign", _STALLS,
           "TCP waited for its retransmission timer {} times a message", _FIND_LOSS, factor=_BURSTY,
           cost_ns=_LEAST_RTO_NS, shared=True),
    Signal("refused", partial(readings.share_of, "lost_refused", "sent"), "ratio", "sign", _RARE,
           "The sender's kernel refused {} of the datagrams",
           "Look at its qdisc and its firewall, or lower `rate`.", factor=_BURSTY),
    Signal("late", partial(readings.share_of, "late", "sent"), "ratio", "sign", _RARE,
           "{} of the messages came too late to count", "Lower the load, or raise `timeout`.",
           factor=_BURSTY),
    Signal("loss", readings.loss, "ratio", "sign", _RARE,
           "There was a loss of {} of the datagrams on their way",
           "Find the loss on the path, or lower `rate`.", factor=_BURSTY),
    Signal("reordered", partial(readings.share_of, "reordered", "received"), "ratio", "sign", NOTICEABLE,
           "{} of the datagrams were reordered", _FIND_REORDERING, factor=_BURSTY),
    Signal("duplicates", partial(readings.share_of, "duplicates", "received"), "ratio", "sign", NOTICEABLE,
           "Duplicates came to {} of the datagrams", "Look for a loop or a mirror on the path.",
           factor=_BURSTY),
    Signal("nagle", readings.sends_per_segment, "number", "sign", _OFTEN,
           "TCP put {} sends into each segment",
           "It held small messages back, as Nagle's algorithm does. Set `nodelay = true`."),
    *_roles("neighbours", "steal", "system_calls", "wake_ups", "system_time"),
    Signal("send_lag", lambda seen: seen.figure("send_lag_mean_ns"), "ns", "delay", WAKING_NS,
           "Messages left {} after their scheduled time", "Lower `rate`, or add sender `threads`.",
           factor=_BURSTY),
    Signal("zerocopy_copied", lambda seen: seen.figure("zerocopy_copied_share"), "ratio", "sign", _OFTEN,
           "The kernel copied {} of the zero-copy sends after all"),
    Signal("softnet_squeezes", lambda seen: seen.shared("softnet.time_squeeze"), "number", "sign", NOTICEABLE,
           "The kernel put off received packets for lack of budget {} times a message",
           "Raise net.core.netdev_budget, or spread the packets over more CPUs.",
           factor=_BURSTY, shared=True),
    Signal("qdisc_drops", lambda seen: seen.shared("qdisc.", ".drops"), "number", "sign", _RARE,
           "A qdisc dropped {} packets a message", "Lengthen its queue, or lower the load.", factor=_BURSTY,
           shared=True),
    Signal("softnet_drops", lambda seen: seen.shared("softnet.dropped"), "number", "sign", _RARE,
           "The kernel's input queue dropped {} packets a message", "Raise net.core.netdev_max_backlog.",
           factor=_BURSTY, shared=True),
    Signal("interface_drops", lambda seen: seen.shared("interface."), "number", "sign", _RARE,
           "An interface dropped or spoilt {} packets a message",
           "Look at `ethtool -S`, and try larger rings.", factor=_BURSTY, shared=True),
    Signal("listen_overflow", lambda seen: seen.shared("TcpExt.ListenOverflows"), "number", "sign", _RARE,
           "A listener's queue overflowed {} times a message", "Raise net.core.somaxconn.", factor=_BURSTY,
           shared=True),
    Signal("syn_retransmits", lambda seen: seen.shared("TcpExt.TCPSynRetrans"), "number", "sign", _STALLS,
           "TCP sent a SYN or its answer again {} times a message", factor=_BURSTY, cost_ns=_FIRST_RTO_NS,
           shared=True),
    *_roles("migrations", "clock", "cache_misses", "branch_misses", "stalls"),
)
# fmt: on
