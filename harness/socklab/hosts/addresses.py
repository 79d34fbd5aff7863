"""IP addresses as text, such as `10.77.0.1` and `fe80::1%eth0`."""

import ipaddress
import socket
from collections.abc import Iterable

from socklab.errors import HostError


def family_of(address: str) -> str:
    return "ipv6" if ":" in address else "ipv4"


def first_of(addresses: Iterable[str], family: str) -> str | None:
    return next((address for address in addresses if family in ("auto", family_of(address))), None)


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def needs_scope(address: str) -> bool:
    """Whether the address is link-local, and so needs an interface."""
    return family_of(address) == "ipv6" and ipaddress.ip_address(address).is_link_local


def resolve(names: Iterable[str], kind: str) -> list[str]:
    """Resolves names once, on this machine, so that all hosts get the same addresses."""
    addresses = []
    for name in names:
        try:
            addresses.append(str(ipaddress.ip_address(name)))
        except ValueError:
            try:
                addresses += [str(info[4][0]) for info in socket.getaddrinfo(name, None)]
            except OSError as error:
                raise HostError(
                    f"its {kind} address {name} does not resolve ({error.strerror}); write an IP address"
                ) from None
    return list(dict.fromkeys(addresses))


def default_addresses(own: Iterable[str]) -> tuple[str, ...]:
    """The only one of a host's addresses that others can reach, or the only one of each family.

    An IPv6 address may be spelled as in /proc. A host that has none can still measure over its loopback.
    """
    found = (ipaddress.ip_address(each if "." in each else bytes.fromhex(each)) for each in own)
    usable = [str(each) for each in dict.fromkeys(found) if not (each.is_loopback or each.is_link_local)]
    families = [[each for each in usable if family_of(each) == family] for family in ("ipv4", "ipv6")]
    if len(families[0] or families[1]) > 1:
        raise HostError(
            f"it has several addresses ({', '.join(usable[:8])}); "
            "set address in the inventory to that of its data interface"
        )
    return tuple(each[0] for each in families if len(each) == 1) or ("127.0.0.1", "::1")


def source_towards(address: str) -> str:
    """The address from which this machine sends to another. Raises OSError if it has no route."""
    kind, _, _, _, target = socket.getaddrinfo(address, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(kind, socket.SOCK_DGRAM) as probe:
        probe.connect(target)  # only looks up the route
        source, _, *rest = probe.getsockname()
    return f"{source}%{socket.if_indextoname(rest[-1])}" if needs_scope(source) else str(source)
