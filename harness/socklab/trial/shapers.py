"""Whether a trial's path has a shaper or a policer, which saves up for a burst while the trial is paused."""

import contextlib
import itertools
from collections.abc import Iterator

from socklab.errors import HostError
from socklab.figures.hops import over_ip
from socklab.hosts import Host
from socklab.measurement.endpoints import Group

_SHAPING_QDISCS = ("tbf", "htb", "hfsc", "cake", "cbs", "netem")
_FIND_POLICERS = """
PATH=$PATH:/usr/sbin:/sbin
exec 2>/dev/null
tc qdisc show dev lo | grep -qE '^qdisc (ingress|clsact) ' ||
    nft -t list ruleset | grep -qE 'limit rate|xt match "?(hashlimit|limit)|limit: ' ||
    grep -qxE 'limit|hashlimit' /proc/net/ip_tables_matches /proc/net/ip6_tables_matches ||
    grep -qE '^(nft_limit|xt_limit|xt_hashlimit) [0-9]+ [1-9]' /proc/modules
"""
"""Only root may list a firewall's rules, but anyone may see that the module of a rate limit is in use."""
_FIND_POLICERS_S = 10


def known_shaper(group: Group[Host]) -> bool | None:
    """False only where nothing can work by the clock: our own agents, on plain loopback, within any quota.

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
    if limited or foreign or not found <= {("loopback", "noqueue")}:
        return None
    return None if found and any(_may_police(agent.host) for agent in group.agents) else False


def _may_police(host: Host) -> bool:
    """Whether a filter on loopback, or a rate limit anywhere in the firewall, could drop the traffic."""
    if host.network.may_police is None and host.platform != "windows":
        with contextlib.suppress(HostError):  # the trial itself reports a host that is gone
            found = host.run(["sh", "-c", _FIND_POLICERS], timeout_s=_FIND_POLICERS_S, what="tc and nft")
            host.network.may_police = found.status in (0, None)
    return bool(host.network.may_police)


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
