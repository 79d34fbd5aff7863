"""A private link between two network namespaces of this machine, which the program in native/link makes."""

import contextlib
import itertools
import json
import struct
from collections.abc import Sequence
from typing import TypedDict

from socklab.errors import HostError
from socklab.hosts.access.process import LocalProcess, complete, deadline
from socklab.hosts.agent import launchers
from socklab.hosts.connecting import connect_all
from socklab.hosts.host import Host
from socklab.hosts.tuning import Refused
from socklab.hosts.tuning.interface import LEAST_IPV6_MTU
from socklab.scenario.inventory import HostEntry, Inventory
from socklab.settings.link import LinkSettings, WaySettings

LINK_HOSTS = ("link-sender", "link-receiver")
_START_S = 60
_MOST_REPORT_BYTES = 4 << 20
_LEAST_OVERTAKING_NS = 20_000_000
_LEAST_TOLERANCE_NS = 250_000
_TOLERANCE = 0.02
_LEAST_BEHIND_NS = 2_000_000
_BEHIND = 0.1
_REQUIREMENTS = (
    "run as root, or allow user namespaces: set the sysctls user.max_user_namespaces and "
    "user.max_net_namespaces above 0, and on Ubuntu kernel.apparmor_restrict_unprivileged_userns to 0. "
    "A container must permit unshare, and the kernel needs veth, bridges and packet sockets"
)


class DirectionReport(TypedDict):
    dropped_frames: int
    dropped: int
    """TCP segments and measured datagrams."""
    marked: int
    overflowed: int
    """Frames that were lost because the relay had no room for them."""
    delivered: int
    late: int
    late_sum_ns: int
    late_max_ns: int
    behind_ns: int
    """For how much of `active_ns` some frame was overdue by more than `behind_ns(link)`."""
    active_ns: int
    queue: list[tuple[int, float, float, int]]
    """Times on the monotonic clock, each with the totals of native/link/queue_log.hpp."""


def tolerance_ns(link: LinkSettings) -> int:
    """How much too late a packet may leave the link."""
    return max(_LEAST_TOLERANCE_NS, round(_TOLERANCE * link.rtt_ns))


def behind_ns(link: LinkSettings) -> int:
    """A shorter hold-up is made good at once, and does not change a rate."""
    return max(_LEAST_BEHIND_NS, round(_BEHIND * link.rtt_ns))


def shape_words(
    link: LinkSettings, way: WaySettings, largest_packet: int, rtts_ns: Sequence[int] = ()
) -> list[str]:
    """One direction, as native/link/shape.hpp reads it. `rtts_ns` are those of the further paths."""
    delays_ns = " ".join(str(rtt_ns // 2) for rtt_ns in (link.rtt_ns, *rtts_ns))
    rate = (way.rates.first_bps, len(way.rates.points) // 16) if way.rates else (way.mean_bps, 0)
    queue = (way.queue_bytes, way.aqm, int(way.ecn))
    chance = (way.loss, way.loss_burst or 0, way.reorder, max(link.rtt_ns, _LEAST_OVERTAKING_NS))
    timing = (tolerance_ns(link), behind_ns(link))
    return list(map(str, (delays_ns, way.jitter_ns, *rate, *queue, *chance, largest_packet, *timing)))


class PrivateLink:
    """Its namespaces end with `close`, or with the controller. Whatever still runs in them is killed then."""

    def __init__(
        self, emulated: LinkSettings | None, mtus: Sequence[int], seed: int, rtts_ns: Sequence[int] = ()
    ) -> None:
        """Without `emulated`, it is a plain veth pair. `mtus` are the sender's and the receiver's.

        Each of `rtts_ns`, of which there may be 255, gets a path of that length through the same queues.
        """
        self._program, self._mtus = str(launchers.link_file()), mtus
        self._rtts_ns = list(dict.fromkeys([emulated.rtt_ns, *rtts_ns] if emulated else [0]))
        self._traces = [way.rates.points for way in emulated.ways if way.rates] if emulated else []
        words = [self._program, "make", *map(str, mtus)]
        if emulated:
            out, back = (shape_words(emulated, way, max(mtus), self._rtts_ns[1:]) for way in emulated.ways)
            words += [str(seed), *out, *back]
        self._process = LocalProcess(words)
        self.hosts: list[Host] = []
        self.reports: list[DirectionReport] = []
        self._other_paths: dict[int, list[Host]] = {}

    def connect(self, local: HostEntry) -> None:
        """Makes `hosts`, which start their agents as the inventory says for this machine."""
        with deadline(_START_S, self._process.kill):
            self._tell(b"".join(self._traces))
            ready = self._process.read().decode().split()
        if not ready:
            said = self._process.stderr.text().removeprefix("socklab-link: ")
            raise Refused(f"this machine cannot make a private link: {said}", _REQUIREMENTS)
        _, pid, *descriptors = ready
        self._entries = [
            local.model_copy(
                update={"public_address": (), "prefix": (*local.prefix, self._program, "enter", pid, each)}
            )
            for each in descriptors
        ]
        self._connect(self.hosts, self._rtts_ns[0])

    def addresses(self, rtt_ns: int) -> list[tuple[str, ...]]:
        """The sender's and the receiver's on the path of this length. Reaching either takes that path."""
        path, families = self._rtts_ns.index(rtt_ns), 1 + (min(self._mtus) >= LEAST_IPV6_MTU)
        prefixes = (f"10.0.{path}.", f"fd00:{path:x}::" if path else "fd00::")[:families]
        return [tuple(f"{prefix}{number}" for prefix in prefixes) for number in (1, 2)]

    def hosts_for(self, rtt_ns: int | None) -> list[Host]:
        """As `hosts` and in the same namespaces, with the addresses of the path of this length."""
        if rtt_ns is None or rtt_ns == self._rtts_ns[0]:
            return self.hosts
        if rtt_ns not in self._other_paths:
            self._connect(self._other_paths.setdefault(rtt_ns, []), rtt_ns)
        return self._other_paths[rtt_ns]

    def _connect(self, hosts: list[Host], rtt_ns: int) -> None:
        for name, entry, address in zip(LINK_HOSTS, self._entries, self.addresses(rtt_ns), strict=True):
            hosts.append(Host(name, Inventory(hosts={name: entry.model_copy(update={"address": address})})))
        if failures := connect_all(hosts):
            raise HostError("; ".join(map(str, failures.values())))

    def start_traces(self, at_ns: int) -> None:
        """`at_ns` is on the monotonic clock. Of several, the earliest counts."""
        if self._traces:
            self._tell(struct.pack("q", at_ns))

    def _tell(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # that it has ended shows in its output
            self._process.write(data)

    def close(self) -> None:
        """Fills `reports`, unless the link is a plain pair or has died."""
        try:
            for host in itertools.chain(self.hosts, *self._other_paths.values()):
                host.close()
        except BaseException:
            self._process.end_input()
            raise
        lines = complete(self._process, timeout_s=_START_S, kept=_MOST_REPORT_BYTES).output.splitlines()
        reports = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
        self.reports = reports if len(reports) == 2 else []
