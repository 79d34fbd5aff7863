"""Asks the hosts what lies on a trial's path, for the policy of slices."""

import contextlib
from collections.abc import Iterator

from socklab.errors import HostError
from socklab.figures.hops import over_ip
from socklab.hosts import Host
from socklab.hosts.peers import address_towards, seen_by
from socklab.measurement.endpoints import Group
from socklab.slices.policy import Queue

_FIND_POLICERS = """
PATH=$PATH:/usr/sbin:/sbin
exec 2>/dev/null
tc qdisc show dev lo | grep -qE '^qdisc (ingress|clsact) ' ||
    nft -t list ruleset | grep -qE 'limit rate|xt match "?(hashlimit|limit)|limit: ' ||
    { grep -q . /proc/net/ip_tables_names /proc/net/ip6_tables_names &&
        grep -qxE 'limit|hashlimit' /proc/net/ip_tables_matches /proc/net/ip6_tables_matches; } ||
    grep -qE '^(nft_limit|xt_limit|xt_hashlimit) [0-9]+ [1-9]' /proc/modules
"""
"""Only root may list a firewall's rules, but anyone may see that the module of a rate limit is in use.
A kernel lists the matches that are built into it even if it has no table that could use them."""
_FIND_POLICERS_S = 10


def may_police(group: Group[Host]) -> bool:
    """Whether a filter on loopback, or a rate limit anywhere in a firewall, could drop the traffic."""
    return any(_may_police(endpoint.host) for endpoint in group.endpoints)


def _may_police(host: Host) -> bool:
    if host.network.may_police is None and host.platform != "windows":
        with contextlib.suppress(HostError):  # the trial itself reports a host that is gone
            found = host.run(["sh", "-c", _FIND_POLICERS], timeout_s=_FIND_POLICERS_S, what="tc and nft")
            host.network.may_police = found.status in (0, None)
    return bool(host.network.may_police)


def queues(group: Group[Host]) -> Iterator[Queue]:
    """Those at both ends of each edge over IP."""
    for edge in group.edges:
        if not over_ip(edge.server.settings):
            continue
        for host, peer in ((edge.client.host, edge.server.host), (edge.server.host, edge.client.host)):
            looped, qdisc = host.shares_network(peer), None
            with contextlib.suppress(HostError):  # the trial itself reports a host that is gone
                target = "127.0.0.1" if looped else seen_by(peer, host, address_towards(peer, host), None)
                qdisc = host.network.route("", target).get("qdisc")
            yield Queue(looped, qdisc)
