"""The addresses that a trial's endpoints bind, and those at which they reach each other."""

from collections.abc import Iterator

from socklab.drivers.events import Address
from socklab.errors import HostError
from socklab.figures.hops import over_ip
from socklab.hosts import Host
from socklab.hosts.addresses import family_of, first_of, is_loopback
from socklab.hosts.peers import address_towards, seen_by
from socklab.measurement.endpoints import Endpoint, Group


def bound_address(group: Group[Host], listener: Endpoint[Host]) -> str:
    """Empty for a transport without one. Raises HostError if the inventory has none that suits."""
    clients = group.clients_of(listener)
    if multicast := listener.settings.multicast:
        return _reachable(listener, clients, family_of(multicast))
    return _reachable(listener, clients, _family(listener, clients)) if over_ip(listener.settings) else ""


def source_address(group: Group[Host], client: Endpoint[Host], listener: Endpoint[Host]) -> str:
    """What a client binds, or empty to leave that to the kernel. Raises HostError if it cannot get there."""
    if multicast := listener.settings.multicast:
        return _reachable(client, group.receivers, family_of(multicast))
    return _source(client, listener, bound_address(group, listener)) if over_ip(listener.settings) else ""


def udp_paths(group: Group[Host]) -> Iterator[tuple[Endpoint[Host], str, str]]:
    """Each sender of unicast datagrams, with its source address and the address that it sends to."""
    server = group.receivers[0]
    if server.settings.transport == "udp" and not server.settings.multicast and group.is_direct:
        served = bound_address(group, server)
        for sender in group.senders:
            yield sender, _source(sender, server, served), _target(sender, server, served)


def as_reached(listener: Endpoint[Host], client: Endpoint[Host], listening: Address) -> Address:
    """The address that a listener announced, as its client reaches it."""
    if listener.settings.multicast or not over_ip(listener.settings):
        return listening
    return listening | {"address": _target(client, listener, listening["address"])}


def _family(server: Endpoint[Host], clients: list[Endpoint[Host]]) -> str:
    """Unless it is set: the first of the server's in which the inventory gives every client an address."""
    if server.settings.family != "auto":
        return str(server.settings.family)
    if server.host.is_local and not server.host.entry.address:  # it follows its clients
        return "auto"
    named = [client.host.network.addresses for client in clients if client.host.entry.address]
    families = map(family_of, server.host.network.addresses)
    return next((family for family in families if all(first_of(each, family) for each in named)), "auto")


def _reachable(endpoint: Endpoint[Host], peers: list[Endpoint[Host]], family: str) -> str:
    """Its address for all of these peers, which those on other hosts decide."""
    remote = [peer for peer in peers if not endpoint.host.shares_network(peer.host)]
    return address_towards(endpoint.host, (remote or peers)[0].host, family)


def _source(client: Endpoint[Host], server: Endpoint[Host], served: str) -> str:
    """Empty if the inventory names none of this family, and the kernel chooses."""
    host, family = client.host, family_of(served)
    if not (host.entry.address and first_of(host.network.addresses, family)):
        return ""
    source = host.address(family)
    tunnelled = is_loopback(_target(client, server, served))
    if is_loopback(source) and not tunnelled and not host.shares_network(server.host):
        raise HostError(
            f"host {host.name} cannot reach host {server.host.name} from the loopback address {source}; "
            f"set address under [hosts.{host.name}] to that of its data interface, or remove it"
        )
    return source


def _target(client: Endpoint[Host], server: Endpoint[Host], served: str) -> str:
    own = client.host.network.addresses if client.host.entry.address else []
    return seen_by(server.host, client.host, served, first_of(own, "ipv6") or first_of(own, "auto"))
