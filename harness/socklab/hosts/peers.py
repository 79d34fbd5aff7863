"""The addresses at which hosts reach each other."""

from typing import Any, Protocol

from socklab.errors import HostError
from socklab.hosts.addresses import family_of, first_of, is_loopback, source_towards
from socklab.hosts.network import Network
from socklab.scenario.inventory import HostEntry


class Peer(Protocol):
    """What these functions need of a `Host`, which uses them itself."""

    name: str
    entry: HostEntry
    network: Network

    @property
    def is_local(self) -> bool: ...

    def address(self, family: str = "auto") -> str: ...

    def shares_network(self, other: Any) -> bool: ...


def address_towards(host: Peer, other: Peer, family: str = "auto") -> str:
    """The address that `host` binds for `other` to reach it."""
    mine = host.address(family)
    if not is_loopback(mine) or (host.entry.address and first_of(host.network.public, family_of(mine))):
        return mine
    if host.is_local and not host.entry.address:
        theirs = seen_by(other, host, other.address(family), None)
        try:
            if not is_loopback(theirs):
                return source_towards(theirs)
        except OSError as error:
            raise HostError(
                f"the data address {theirs} of host {other.name} is unreachable from this machine "
                f"({error.strerror}); set address under [hosts.local] or [hosts.{other.name}]"
            ) from None
    if not host.shares_network(other):
        raise HostError(
            f"host {host.name} is known only by the loopback address {mine}, which host {other.name} "
            f"cannot reach; set address under [hosts.{host.name}] to that of its data interface"
        )
    return mine


def seen_by(host: Peer, other: Peer, address: str, beside: str | None) -> str:
    """The address at which `other` reaches the `address` of `host`. `beside` is `other`'s own address."""
    if host.shares_network(other):
        return address
    address = first_of(host.network.public, family_of(address)) or address
    return other.network.scoped(address, beside) if beside else address
