"""A private link between two network namespaces of this machine, which the program in native/link makes."""

import json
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
from socklab.settings.host_and_link import LinkSettings

_START_S = 60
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
    overflowed: int
    """Frames that were lost because the relay had no room for them."""
    delivered: int
    late: int
    late_sum_ns: int
    late_max_ns: int
    behind_ns: int
    """For how much of `active_ns` some frame was overdue by more than `behind_ns(link)`."""
    active_ns: int


def tolerance_ns(link: LinkSettings) -> int:
    """How much too late a packet may leave the link."""
    return max(_LEAST_TOLERANCE_NS, round(_TOLERANCE * link.rtt_ns))


def behind_ns(link: LinkSettings) -> int:
    """A shorter hold-up is made good at once, and does not change a rate."""
    return max(_LEAST_BEHIND_NS, round(_BEHIND * link.rtt_ns))


def shape_words(link: LinkSettings, largest_packet: int) -> list[str]:
    """One direction, as native/link/direction.hpp reads it."""
    numbers = (link.rtt_ns // 2, link.jitter_ns, link.rate_bps or 0, link.queue_ns or 0, link.loss)
    return list(map(str, (*numbers, largest_packet, tolerance_ns(link), behind_ns(link))))


class PrivateLink:
    """Its namespaces end with `close`, or with the controller. Whatever still runs in them is killed then."""

    def __init__(self, emulated: LinkSettings | None, mtus: Sequence[int], seed: int) -> None:
        """Without `emulated`, it is a plain veth pair. `mtus` are the sender's and the receiver's."""
        self._program, self._mtus = str(launchers.link_file()), mtus
        shapes = [str(seed), *2 * shape_words(emulated, max(mtus))] if emulated else []
        self._process = LocalProcess([self._program, "make", *map(str, mtus), *shapes])
        self.hosts: list[Host] = []
        self.reports: list[DirectionReport] = []

    def connect(self, local: HostEntry) -> None:
        """Makes `hosts`, which start their agents as the inventory says for this machine."""
        with deadline(_START_S, self._process.kill):
            ready = self._process.read().decode().split()
        if not ready:
            said = self._process.stderr.text().removeprefix("socklab-link: ")
            raise Refused(f"this machine cannot make a private link: {said}", _REQUIREMENTS)
        _, pid, *descriptors = ready
        for number, (role, descriptor) in enumerate(zip(("sender", "receiver"), descriptors, strict=True), 1):
            addresses = [f"10.0.0.{number}", *[f"fd00::{number}"] * (min(self._mtus) >= LEAST_IPV6_MTU)]
            prefix = (*local.prefix, self._program, "enter", pid, descriptor)
            entry = local.model_copy(
                update={"address": tuple(addresses), "public_address": (), "prefix": prefix}
            )
            self.hosts.append(Host(f"link-{role}", Inventory(hosts={f"link-{role}": entry})))
        if failures := connect_all(self.hosts):
            raise HostError("; ".join(map(str, failures.values())))

    def close(self) -> None:
        """Fills `reports`, unless the link is a plain pair or has died."""
        try:
            for host in self.hosts:
                host.close()
        except BaseException:
            self._process.end_input()
            raise
        lines = complete(self._process, timeout_s=_START_S).output.splitlines()
        self.reports = [json.loads(line) for line in lines if line.startswith("{")]
