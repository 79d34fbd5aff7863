"""Puts the relay of socklab's private link between a host and the lab's data bridge."""

import json
import subprocess
from dataclasses import dataclass

from lab.tools import tool
from socklab.hosts.agent.launchers import link_file
from socklab.hosts.link import shape_words
from socklab.scenario import Scenario

MTU = 9000


@dataclass(frozen=True)
class Way:
    """One direction of a link. The rate counts each frame from its Ethernet header on, as tbf does."""

    delay_ms: float = 0
    mbit_per_s: float = 0
    queue_ms: float = 100
    loss: float = 0
    largest_packet: int = 0
    """A larger IP packet is dropped, and no ICMP message says so."""

    def words(self):
        given = {"rtt": f"{round(2e6 * self.delay_ms)}ns", "loss": self.loss}
        if self.mbit_per_s:
            given |= {"rate": f"{self.mbit_per_s} Mbit/s", "queue": f"{self.queue_ms}ms"}
        link = Scenario(link=given).cases()[0].link
        return shape_words(link, link, self.largest_packet or MTU)


class DelayLine:
    """`out` is what the host sends, and `back` what it receives."""

    def __init__(self, number, out, back, seed=1):
        self._port, self._bridge = f"data-{number}", f"far-{number}"
        self._taps = f"inner-{number}", f"outer-{number}"
        _ip(f"link add {self._bridge} type bridge mcast_snooping 0", f"link set {self._bridge} up")
        for tap, bridge in zip(self._taps, (self._bridge, "data"), strict=True):
            # The relay needs single frames, and the controller must not answer on its interfaces.
            _ip(
                f"link add to-{tap} mtu {MTU} gso_max_segs 1 type veth peer name {tap} mtu {MTU}",
                f"link set {tap} arp off addrgenmode none",
                f"link set {tap} up",
                f"link set to-{tap} master {bridge} up",
            )
        words = [link_file(), "relay", *self._taps, str(seed), *out.words(), *back.words()]
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout.readline() == "ready\n"
        _ip(f"link set {self._port} master {self._bridge}")

    def close(self):
        """Plugs the host back into the bridge. Returns how many frames were dropped, out and back."""
        reports = map(json.loads, self.process.communicate()[0].splitlines())
        removals = (f"link delete {name}" for name in (self._bridge, *self._taps))
        _ip(f"link set {self._port} master data", *removals)
        return tuple(report["dropped_frames"] for report in reports)


def _ip(*commands):
    subprocess.run([tool("ip", "iproute2"), "-batch", "-"], input="\n".join(commands), text=True, check=True)
