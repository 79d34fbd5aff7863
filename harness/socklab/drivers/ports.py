"""Chooses the port of a tool's server, and sees when it listens, without sending anything to it."""

import random

from socklab.errors import HostError
from socklab.hosts import Host

_CANDIDATES = range(20000, 32768)
"""They lie below the ports that Linux gives to outgoing connections."""
_ATTEMPTS = 20
_BOUND_STATE = {"tcp": "0A", "udp": "07"}
_TIMEOUT_S = 60


def is_listening(host: Host, port: int, *protocols: str) -> bool:
    states = "|".join(_BOUND_STATE[protocol] for protocol in protocols)
    tables = [f"/proc/self/net/{protocol}{family}" for protocol in protocols for family in ("", "6")]
    return _has_socket(host, f":{port:04X} [0-9A-F:]+ ({states}) ", tables)


def free_port(host: Host) -> int:
    tables = [f"/proc/self/net/{name}" for name in ("tcp", "tcp6", "udp", "udp6")]
    for port in random.SystemRandom().sample(_CANDIDATES, _ATTEMPTS):
        if not _has_socket(host, f":{port:04X} ", tables):
            return port
    raise HostError(f"host {host.name} has no free port among {_ATTEMPTS} that were tried; set port")


def _has_socket(host: Host, pattern: str, tables: list[str]) -> bool:
    """grep's status is not used, because a kernel without IPv6 lacks some of the tables."""
    result = host.run(
        ["grep", "-shE", "-m1", f"^ *[0-9]+: [0-9A-F]+{pattern}", *tables], timeout_s=_TIMEOUT_S
    )
    return bool(result.output.strip())
