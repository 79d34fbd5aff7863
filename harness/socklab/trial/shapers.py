"""Whether a trial's path has a shaper, which saves up for a burst while the trial is paused."""

import contextlib
import itertools
from collections.abc import Iterator

from socklab.errors import HostError
from socklab.hosts import Host
from socklab.measurement.endpoints import Group
from socklab.trial.hops import over_ip

_SHAPING_QDISCS = ("tbf", "htb", "hfsc", "cake", "cbs", "netem")


def known_shaper(group: Group[Host]) -> bool | None:
    """False only where nothing can work by the clock: our own agents, on loopback, within any CPU quota.

    True if a host's qdisc is a shaper. Otherwise it is open, as it is for any network and any other program.
    """
    if group.proxy or group.receivers[0].program:
        return None
    found = set(_qdiscs(group))
    if any(qdisc in _SHAPING_QDISCS for _, qdisc in found):
        return True
    threads = sum(agent.threads for agent in group.agents)
    limited = any((agent.host.facts.get("cpu_quota") or threads) < threads for agent in group.agents)
    foreign = any(agent.settings.preload for agent in group.agents)
    return False if found <= {("loopback", "noqueue")} and not (limited or foreign) else None


def _qdiscs(group: Group[Host]) -> Iterator[tuple[str, str | None]]:
    chain = filter(None, [group.senders[0], group.receivers[0], group.backend])
    for client, server in itertools.pairwise(chain):
        if not over_ip(server.settings):
            continue
        for host, peer in ((client.host, server.host), (server.host, client.host)):
            looped, qdisc = host.shares_network(peer), None
            with contextlib.suppress(HostError):  # the trial itself reports a host that is gone
                target = "127.0.0.1" if looped else peer.seen_by(host, peer.address_towards(host), None)
                qdisc = host.network.route("", target).get("qdisc")
            yield "loopback" if looped else "network", qdisc
