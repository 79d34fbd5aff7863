"""Chooses a port for a program, and sees when that listens, without sending anything to it."""

import random

from socklab.hosts.host import Host

_BOUND_STATE = {"tcp": "0A", "udp": "07"}
_TIMEOUT_S = 60


def free_port(host: Host) -> int:
    """The host's agent chooses it, as it does for a server: see `reserve_port` in native/agent/linux."""
    if host.platform == "windows":  # that agent starts no programs, and so cannot be asked
        return random.SystemRandom().randrange(20000, 32768)
    question = {"type": "reserve", "address": "0.0.0.0", "port": 0, "datagrams": False}
    return int(host.agents.ask(question, "reserved")[1]["port"])


def is_listening(host: Host, port: int, protocol: str) -> bool:
    """grep's status is not used, because a kernel without IPv6 lacks one of the tables."""
    pattern = f"^ *[0-9]+: [0-9A-F]+:{port:04X} [0-9A-F:]+ {_BOUND_STATE[protocol]} "
    tables = [f"/proc/self/net/{protocol}{family}" for family in ("", "6")]
    return bool(host.run(["grep", "-shE", "-m1", pattern, *tables], timeout_s=_TIMEOUT_S).output.strip())
