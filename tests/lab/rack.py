"""A lab of many hosts on one switch, and the faults that a rack has.

    def test_one_slow_direction(rack):
        h1, h2, h3 = rack.add_hosts(3)
        rack.shape_direction(h1, h3, "100mbit")
        dropped = rack.drop_into(h2, "udp", every=100)
        run = socklab.run(scenario, **rack.placement)       # the whole inventory
        assert dropped["h1"].packets == ...

Outside pytest, `with Rack() as rack:` does the same. All that a `Lab` offers works here too. The faults are
on the switch, so no host can see them in its own settings.
"""

import os
import subprocess
from pathlib import Path

from lab.network import Lab, ip, known_neighbours
from lab.tools import tool

# Every neighbour that a namespace learns counts against one limit of the machine, usually 1,024. So hosts
# know each other by permanent entries, which are exempt, and look for no IPv6 routers or duplicates.
_QUIET_IPV6 = """
    echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
    echo 0 >/proc/sys/net/ipv6/conf/default/router_solicitations
"""
_SWITCH = 254
_BURSTS = "burst 64kb cburst 64kb quantum 1514"


class Rack(Lab):
    def __init__(self):
        super().__init__()
        Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")  # for the switch's ports
        self._shaped_ports = set()
        self._remains = []

    @property
    def placement(self):
        return {"hosts": self.inventory, "out": self.out}

    def add_hosts(self, count, *, separate=False, setup="", **options):
        """Starts hosts h1, h2 and so on, and returns them. The options are those of `add_host`.

        With `separate`, each passes for a machine of its own, with its own boot id and lock file.
        """
        if separate:
            setup += f"\nmount -n -t tmpfs none {Path(os.environ['SOCKLAB_LOCK']).parent}"
        first = len(self.hosts) + 1
        added = [
            self.add_host(f"h{number}", setup=_QUIET_IPV6 + setup, own_kernel_id=separate, **options)
            for number in range(first, first + count)
        ]
        numbers = [host.number for host in self.hosts.values()]
        for host in self.hosts.values():
            others = [number for number in (*numbers, _SWITCH) if number != host.number]
            ip(
                host,
                *known_neighbours("data", "data0", others),
                *known_neighbours("mgmt", "mgmt0", [_SWITCH]),
            )
        ip(None, *known_neighbours("data", "data", numbers), *known_neighbours("mgmt", "mgmt", numbers))
        return added

    def shape_port(self, host, rate, burst="64kb", latency="20ms"):
        """Limits all that the switch sends to a host. `LabHost.shape` limits what a host sends.

        The rate counts Ethernet frames, so TCP over IPv4 gets 1,448 bytes of every 1,514.
        """
        self._shaped_ports.discard(host)
        _tc(f"qdisc replace dev data-{host.number} root tbf rate {rate} burst {burst} latency {latency}")

    def shape_direction(self, source, target, rate, queue="256kb"):
        """Limits what one host sends to another, and nothing else. It replaces `shape_port` of the target."""
        port, lane = f"dev data-{target.number}", f"1:{source.number:x}"
        if target not in self._shaped_ports:
            self._shaped_ports.add(target)
            _tc(f"qdisc replace {port} root handle 1: htb")
        _tc(
            f"class replace {port} parent 1: classid {lane} htb rate {rate} {_BURSTS}",
            f"qdisc replace {port} parent {lane} bfifo limit {queue}",
        )
        self._rule(source, target, "", None, None, f"meta priority set {lane}")

    def shape_pair(self, one, other, rate):
        self.shape_direction(one, other, rate)
        self.shape_direction(other, one, rate)

    def drop_into(self, target, match="udp", *, every=None):
        """As `drop` from every other host. Returns the Counters by the names of the sources."""
        sources = (host for host in self.hosts.values() if host is not target)
        return {source.name: self.drop(source, target, match, every=every) for source in sources}

    def drop_from(self, source, match="udp", *, every=None):
        """As `drop` to every other host. Returns the Counters by the names of the targets."""
        targets = (host for host in self.hosts.values() if host is not source)
        return {target.name: self.drop(source, target, match, every=every) for target in targets}

    def clear_faults(self):
        """Removes every rule, and all shaping on the switch."""
        self.clear_rules()
        self._shaped_ports.clear()
        ports = [f"dev data-{host.number}" for host in self.hosts.values()]
        _tc(*(f"qdisc {verb}" for p in ports for verb in (f"replace {p} root pfifo", f"delete {p} root")))

    def kill(self, host):
        """Ends all that runs on a host. Its kernel still answers, so connections are reset and refused."""
        self._remains.append(os.open(f"/proc/{host.pid}/ns/net", os.O_RDONLY))
        host.stop()

    def unplug(self, host):
        """The host goes silent on both networks, as after a power cut, until `plug_in`."""
        host.cut("mgmt")
        host.cut("data")

    def plug_in(self, host):
        host.heal("data")
        host.heal("mgmt")

    def _stop(self):
        for namespace in self._remains:
            os.close(namespace)
        super()._stop()


def _tc(*commands):
    subprocess.run([tool("tc", "iproute2"), "-batch", "-"], input="\n".join(commands), text=True, check=True)
