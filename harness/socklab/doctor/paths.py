"""Checks that one host can reach another, through which interfaces, and with how large a packet."""

from collections.abc import Callable, Iterator

from socklab.doctor.checks import Check
from socklab.figures.hops import SAFE_PACKET, udp_headers
from socklab.hosts import Host
from socklab.hosts.addresses import family_of
from socklab.hosts.peers import seen_by
from socklab.results.trial import Trial
from socklab.trial.turns import SMALLEST_MESSAGE, exchange

PATH_TIMEOUT = "3s"
_LARGEST_PACKET = 65535
_ETHERNET_MTU = 1500


def check_path(sender: Host, receiver: Host, port: int = 0) -> Iterator[Check]:
    trials = {
        transport: exchange(
            sender, receiver, transport=transport, count=3, port=port, stall_timeout=PATH_TIMEOUT
        )
        for transport in ("tcp", "udp")
    }
    for transport, trial in trials.items():
        yield _check_reachable(f"{transport} path", trial, sender, receiver)
    if trials["udp"].row["received"] and all(role["path_mtu"] for role in trials["udp"].roles):
        yield _check_packet_size(trials["udp"], sender, receiver, port)


def _check_reachable(name: str, trial: Trial, sender: Host, receiver: Host) -> Check:
    row = trial.row
    for warning in row["warnings"]:
        if warning["code"] == "interface_unused":
            return Check(name, "failed", warning["cause"], warning["remedy"])
    if row["status"] in ("ok", "degraded"):
        start, end = (role["interface"] for role in trial.roles)
        interfaces = f", from {start} to {end}" if start and end else ""
        return Check(name, "ok", f"{row['received']} of {row['sent']} messages were answered{interfaces}")
    return Check(
        name,
        "failed",
        f"the data address {seen_by(receiver, sender, receiver.address(), None)} is unreachable from "
        f"{sender.name} ({row['reason']})",
        f"check the routes and firewalls, or set address under [hosts.{receiver.name}] (and public_address "
        "if it is behind NAT); if only some ports are open, give one with --port, "
        "and as `port` in the scenario",
    )


def _check_packet_size(small: Trial, sender: Host, receiver: Host, port: int) -> Check:
    """Exchanges datagrams as large as the smaller MTU of the two ends. If they are lost, finds the limit."""
    source = small.roles[0]["evidence"]["route"]["source"]
    headers = udp_headers(source)
    mtu = min(_LARGEST_PACKET, *(role["path_mtu"] for role in small.roles))
    # On a slow link, a large packet takes far longer than a small one.
    timeout = f"{round(3 * small.row['rtt_max_ns'] / 1e6) + 250}ms"

    def send(packet: int, timeout: str) -> Trial:
        settings = {"size": packet - headers, "count": 2, "timeout": timeout, "family": family_of(source)}
        return exchange(sender, receiver, transport="udp", port=port, **settings)

    def passes(packet: int) -> bool:
        row = send(packet, timeout).row
        return bool(row["received"] or row["late"])

    full = send(mtu, "1s" if small.row["rtt_max_ns"] < 250e6 else timeout)
    if full.row["received"] or full.row["late"]:
        known = min(mtu, *(role["path_mtu"] or mtu for role in full.roles))
        return Check("packet size", "ok", f"packets of up to {known:,} B pass without fragmentation")
    largest = _largest_passing(passes, SMALLEST_MESSAGE + headers, mtu)
    return Check(
        "packet size",
        "failed",
        f"both ends send packets of {mtu:,} B, but the largest that passes is {largest:,} B, "
        "and the path drops larger ones without sending an ICMP error",
        f"set the MTU of both data interfaces to {largest}, "
        "or raise it on every switch and router between them",
    )


def _largest_passing(passes: Callable[[int], bool], good: int, bad: int) -> int:
    """Tries the usual MTUs first, and then bisects between a size that passes and one that does not."""
    usual = [_ETHERNET_MTU, _ETHERNET_MTU + 1, SAFE_PACKET]
    while bad - good > 1:
        packet = next((size for size in usual if good < size < bad), (good + bad) // 2)
        good, bad = (packet, bad) if passes(packet) else (good, packet)
    return good
