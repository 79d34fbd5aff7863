"""Every setting of an agent, declared once: its type, meaning, kind, default, and where it acts.

These rows check files and Python arguments, resolve a case, generate the reference, and are the typed values
that a trial reads. A new setting needs a default that keeps today's behaviour, because `case_id` leaves
defaults out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from socklab.settings import kinds
from socklab.settings.declaration import Derived, setting
from socklab.settings.kinds import TRUTH
from socklab.settings.needs import LOADS, MULTICASTS, NOTHING
from socklab.settings.patterns import PATTERN
from socklab.settings.scopes import IP, SOCKETS, Scope, engine_is, over, role, wait_is

_MESSAGE = kinds.size("16 B", "16 MiB")
_BUFFER = kinds.size("1 B", "1 GiB")
_RSOCKET = over("rsocket")
_SHARED_SOCKET = Scope(
    "with several threads on one socket", lambda view: view["threads"] != 1 and not view["reuseport"]
)


@dataclass(kw_only=True)
class RoleSettings:
    """Settings that each role may have for itself, in [sender], [receiver] or [backend]."""

    engine: str = setting(
        "How operations are posted and completed. The `shm` transport has its own engine, `ring`",
        kinds.choice("socket", "uring", "iocp", "rio", aliases={"io_uring": "uring", "iouring": "uring"}),
        Derived("socket", lambda view: "ring" if view["transport"] == "shm" else "socket"),
        SOCKETS,
        needs=NOTHING,
    )
    wait: Literal["block", "epoll", "spin", "hybrid"] = setting(
        "How a thread waits: it sleeps in the call, sleeps in epoll, polls, or polls and then sleeps",
        kinds.choice("block", "epoll", "spin", "hybrid"),
        "block",
        needs=NOTHING,
    )
    threads: int = setting(
        "The number of I/O threads. `auto` fits it to the host's cores",
        kinds.count(1, 256, auto=True),
        1,
        by_workload=True,
        needs=NOTHING,
    )
    batch: int = setting(
        "Buffers for each system call. With `iocp` and `rio`, completions for each dequeue",
        kinds.count(1, 1024),
        1,
        by_workload=True,
        also=engine_is("iocp", "rio"),
        needs=NOTHING,
    )
    work_ns: int = setting(
        "Busy time for each message. It applies to the receiver unless it is set for a role",
        kinds.time("0s", "60s"),
        "0s",
        needs=NOTHING,
    )
    cpus: str | list[int] = setting(
        "The CPUs that threads run on. `auto` gives separate cores to roles on one kernel",
        kinds.CPUS,
        "auto",
        needs=NOTHING,
    )
    spin_time_ns: int = setting(
        "How long `hybrid` polls before it sleeps",
        kinds.time("0s", "60s"),
        "50us",
        wait_is("hybrid"),
        needs=NOTHING,
    )
    wake_threshold: int | None = setting(
        "The dequeue size at which a polling thread wakes another",
        kinds.count(1, 65536),
        None,
        role("receiver") & wait_is("hybrid") & _SHARED_SOCKET,
        by_workload=True,
        needs=NOTHING,
    )
    workers: int = setting(
        "Worker threads, which one reader thread feeds",
        kinds.count(0, 256),
        0,
        role("receiver"),
        by_workload=True,
        needs=NOTHING,
    )
    reposter: bool = setting(
        "One more thread, which posts the used buffers again",
        TRUTH,
        False,
        role("receiver") & engine_is("rio"),
        by_workload=True,
        needs=NOTHING,
    )
    reuseport: bool = setting(
        "A socket for each thread, sharded by `SO_REUSEPORT`",
        TRUTH,
        False,
        over("udp") & role("receiver"),
        by_workload=True,
        needs=NOTHING,
    )
    nodelay: bool = setting(
        "`TCP_NODELAY`, which turns Nagle's algorithm off",
        TRUTH,
        True,
        over("tcp", "mptcp", "rsocket", "smc"),
        needs=NOTHING,
    )
    send_buffer: int | None = setting(
        "`SO_SNDBUF`. By default the kernel chooses", _BUFFER, None, SOCKETS, needs=NOTHING
    )
    recv_buffer: int | None = setting(
        "`SO_RCVBUF`. By default the kernel chooses", _BUFFER, None, SOCKETS, needs=NOTHING
    )
    congestion: str | None = setting(
        "`TCP_CONGESTION`, such as `cubic` or `bbr`",
        kinds.NAME,
        None,
        over("tcp", "mptcp", "smc"),
        needs=NOTHING,
    )
    tos: int | None = setting("`IP_TOS` or `IPV6_TCLASS`", kinds.count(0, 255), None, IP, needs=NOTHING)
    busy_poll_ns: int | None = setting(
        "`SO_BUSY_POLL`", kinds.time("0s", "1s"), None, over("tcp", "udp"), needs=NOTHING
    )
    gso: bool = setting(
        "Send many datagrams in one buffer (`UDP_SEGMENT`)",
        TRUTH,
        False,
        role("sender"),
        by_workload=True,
        needs=NOTHING,
    )
    gro: bool = setting(
        "Receive many datagrams in one buffer (`UDP_GRO`)",
        TRUTH,
        False,
        role("receiver"),
        by_workload=True,
        needs=NOTHING,
    )
    zerocopy: str = setting(
        "Send without a copy", kinds.ZEROCOPY, False, over("tcp"), by_workload=True, needs=NOTHING
    )
    cork: bool = setting(
        "Send only full segments (`TCP_CORK`)",
        TRUTH,
        False,
        over("tcp", "mptcp"),
        by_workload=True,
        needs=NOTHING,
    )
    skip_copy: bool = setting(
        "Receive without a copy (`MSG_TRUNC`)",
        TRUTH,
        False,
        over("tcp", "mptcp") & engine_is("socket"),
        by_workload=True,
        needs=NOTHING,
    )
    registered_buffers: bool = setting(
        "Register buffers with the kernel, as `rio` always does",
        TRUTH,
        False,
        engine_is("uring"),
        needs=NOTHING,
    )
    sqpoll: bool = setting(
        "A kernel thread polls for submissions", TRUTH, False, engine_is("uring"), needs=NOTHING
    )
    multishot: bool | None = setting(
        "One receive request yields many completions. It is on by default, except that a spinning thread "
        "with one message in flight repeats a non-blocking receive, which is faster",
        TRUTH,
        None,
        engine_is("uring"),
        needs=NOTHING,
    )
    ring_buffers: int | None = setting(
        "The number of receive buffers given to the kernel. By default it is fitted to the case",
        kinds.count(1, 32768, power_of_two=True),
        None,
        engine_is("uring") & Scope("with multishot", lambda view: view["multishot"] is not False)
        | engine_is("rio"),
        needs=NOTHING,
    )
    preload: str | None = setting(
        "A library on the host, which the agent loads with `LD_PRELOAD`",
        kinds.text(1024),
        None,
        SOCKETS,
        needs=LOADS,
    )
    rdma_send_queue: int | None = setting(
        "`RDMA_SQSIZE`", kinds.count(1, 65535), None, _RSOCKET, needs=NOTHING
    )
    rdma_recv_queue: int | None = setting(
        "`RDMA_RQSIZE`", kinds.count(1, 65535), None, _RSOCKET, needs=NOTHING
    )
    rdma_inline: int | None = setting(
        "`RDMA_INLINE`", kinds.size("0 B", "65535 B"), None, _RSOCKET, needs=NOTHING
    )
    rdma_library: str | None = setting(
        "The librdmacm to load on the host", kinds.text(1024), None, _RSOCKET, needs=LOADS
    )


@dataclass(kw_only=True)
class HopSettings:
    """Settings of the connection between two roles."""

    transport: Literal["tcp", "udp", "mptcp", "unix", "shm", "rsocket", "smc"] = setting(
        "How the two ends are connected",
        kinds.choice("tcp", "udp", "mptcp", "unix", "shm", "rsocket", "smc"),
        "tcp",
        needs=NOTHING,
    )
    size: int = setting(
        "Bytes in a message. At least 24 B in `flood`, at most 65,507 B over `udp`",
        _MESSAGE,
        64,
        needs=NOTHING,
    )
    response_size: int = setting(
        "Bytes in a reply",
        _MESSAGE,
        Derived("size", lambda view: view["size"]),
        by_workload=True,
        needs=NOTHING,
    )
    fast_path: bool = setting(
        "TCP between two agents on one kernel bypasses the network stack", TRUTH, False, needs=NOTHING
    )
    port: int = setting(
        "The port to listen on. 0 takes a free one", kinds.count(0, 65535), 0, IP, shapes=False, needs=NOTHING
    )


@dataclass(kw_only=True)
class BackendSettings:
    """Settings that only a [backend] has."""

    calls: int = setting("Calls to the backend for each page", kinds.count(1, 1024), 1, needs=NOTHING)
    local: bool = setting(
        "Keep the backend on the front host, whatever `--backend` says", TRUTH, False, needs=NOTHING
    )


@dataclass(kw_only=True)
class TrafficSettings:
    """Settings of one workload's traffic, which a [background] has too."""

    workload: str
    """It is declared in `scenario.keys`, which knows the workloads."""
    family: str = setting("The IP version", kinds.choice("auto", "ipv4", "ipv6"), "auto", IP, needs=NOTHING)
    rate: float | None = setting(
        "The offered load of each sender. `paced` needs it, and without it the others send at full speed",
        kinds.RATE,
        by_workload=True,
        needs=NOTHING,
    )
    arrivals: Literal["uniform", "poisson"] = setting(
        "The spacing of sends", kinds.choice("uniform", "poisson"), "uniform", by_workload=True, needs=NOTHING
    )
    flows: int = setting(
        "Sockets of each sender, at least one for each of its threads",
        kinds.count(1, 60000),
        Derived("the sender's threads", lambda view: view["threads"]),
        by_workload=True,
        needs=NOTHING,
    )
    depth: int = setting(
        "Messages in flight on each flow", kinds.count(1, 1024), 1, by_workload=True, needs=NOTHING
    )
    direction: Literal["forward", "reverse", "both"] = setting(
        "Which way the bytes go",
        kinds.choice("forward", "reverse", "both"),
        "forward",
        by_workload=True,
        needs=NOTHING,
    )
    multicast: str | None = setting(
        "Send to a group, which every receiver joins",
        kinds.GROUP,
        False,
        over("udp"),
        by_workload=True,
        needs=MULTICASTS,
    )
    link_speed_bps: float | None = setting(
        "The link's speed, which no rate may exceed and `link_share` is a share of. By default the NIC's",
        kinds.BIT_RATE,
        None,
        IP,
        shapes=False,
        needs=NOTHING,
    )
    verify: bool = setting("Check every payload byte", TRUTH, False, needs=NOTHING)


@dataclass(kw_only=True)
class MeasurementSettings:
    """How long a trial lasts, and what it records."""

    tool: str = setting(
        "The program that measures the case. Another tool must be installed on the hosts",
        kinds.choice("socklab", "iperf3", "sockperf"),
        "socklab",
        needs=NOTHING,
    )
    pattern: str | None = setting(
        "Measure [many pairs of hosts](racks.md) in one trial, and in which steps",
        PATTERN,
        False,
        needs=NOTHING,
    )
    timestamps: bool = setting(
        "Split each round trip into stages", TRUTH, False, over("tcp", "udp"), by_workload=True, needs=NOTHING
    )
    profile: bool = setting(
        "Sample the stacks of every role with the host's `perf`", TRUTH, False, needs=NOTHING
    )
    duration_ns: int | None = setting(
        "The length of the measured phase. By default a `stream` lasts at least ten round trips",
        kinds.time("1ms", "24h", bare_seconds=True),
        Derived(
            "1s, or 500ms with a pattern",
            lambda view: None if view["count"] else "500ms" if view["pattern"] else "1s",
        ),
        shapes=False,
        needs=NOTHING,
    )
    count: int | None = setting(
        "The number of measured messages, instead of `duration`",
        kinds.count(1, 10**12),
        shapes=False,
        instead_of="duration",
        needs=NOTHING,
    )
    warmup_ns: int = setting(
        "How long unmeasured traffic is sent first. By default it goes on until the path is steady",
        kinds.time("0s", "1h", bare_seconds=True),
        "200ms",
        shapes=False,
        needs=NOTHING,
    )
    repetitions: int = setting(
        "Trials of each case",
        kinds.count(1, 10000),
        Derived("7, or 3 with a pattern", lambda view: 3 if view["pattern"] else 7),
        shapes=False,
        needs=NOTHING,
    )
    slice: str = setting(
        "The length of the turns that the cases of a round take. `auto` fits it to the case and the path",
        kinds.SLICE,
        "auto",
        shapes=False,
        needs=NOTHING,
    )
    timeout_ns: int = setting(
        "How long the reply to a datagram may take. By default it grows with the round trip",
        kinds.time("1us", "1h"),
        "1s",
        over("udp"),
        shapes=False,
        by_workload=True,
        needs=NOTHING,
    )
    drain_ns: int = setting(
        "The longest wait for the last datagrams. By default it grows with the delay of a `flood`",
        kinds.time("0s", "1h"),
        "1s",
        over("udp"),
        shapes=False,
        needs=NOTHING,
    )
    stall_timeout_ns: int = setting(
        "A trial fails if nothing moves for this long",
        kinds.time("1ms", "1h"),
        "5s",
        shapes=False,
        needs=NOTHING,
    )
    max_samples: int = setting(
        "The most raw samples that a trial keeps. Its histogram holds every message",
        kinds.count(0, 10**6),
        100000,
        shapes=False,
        by_workload=True,
        needs=NOTHING,
    )


@dataclass(kw_only=True)
class Settings(BackendSettings, MeasurementSettings, TrafficSettings, RoleSettings, HopSettings):
    """All that is in effect for one role in one trial. Times are in nanoseconds, and rates in messages/s.

    An `auto_` flag says that the user did not set that time, so that it may grow to suit the path.
    """

    auto_duration: bool
    auto_warmup: bool
    auto_timeout: bool
    auto_drain: bool
    auto_stall_timeout: bool
    protocol: str = ""
    """That of a [server]."""
    request: str = field(default="", repr=False)
    """The whole of a request that never changes, with a character for each byte."""
    requests: Sequence[Mapping[str, Any]] = field(default=(), repr=False)
    """In its place, the weight and the pieces of each request of a mix. `size` is then their mean."""
    request_names: Sequence[str] = ()
    request_seed: int = 0
    load: Mapping[str, Any] | None = field(default=None, repr=False)
    """The settings that say what the loading phase sends."""
    loading: bool = False
    """Whether these are the settings of that phase, in which an error ends the trial."""
    frame: Mapping[str, Any] | None = None
    on_connect: Sequence[str] = field(default=(), repr=False)
    """The whole text of each request that a connection sends first."""
    expect: Sequence[int] = ()
    """The HTTP statuses that are no error."""
    expect_on_connect: Sequence[int] = ()

    @property
    def has_requests(self) -> bool:
        """Whether they are in a server's own protocol. `response_size` is then learnt from the replies."""
        return bool(self.request or self.requests)
