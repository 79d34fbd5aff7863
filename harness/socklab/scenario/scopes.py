"""Where a setting acts: conditions on one role of one case, each with its wording for messages and docs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

View = Mapping[str, Any]
"""One role's settings in their canonical spelling, and its name under "role"."""


@dataclass(frozen=True)
class Scope:
    text: str
    holds: Callable[[View], bool]

    def __and__(self, other: "Scope") -> "Scope":
        return Scope(f"{self.text}, {other.text}", lambda view: self.holds(view) and other.holds(view))

    def __or__(self, other: "Scope") -> "Scope":
        return Scope(f"{self.text}; or {other.text}", lambda view: self.holds(view) or other.holds(view))


def _among(key: str, lead: str) -> Callable[..., Scope]:
    def scope(*words: str) -> Scope:
        listed = words[0] if len(words) == 1 else f"{', '.join(words[:-1])} or {words[-1]}"
        return Scope(f"{lead} {listed}", lambda view: view[key] in words)

    return scope


workload_is = _among("workload", "in")
over = _among("transport", "over")
engine_is = _among("engine", "with engine")
wait_is = _among("wait", "with wait")
role = _among("role", "on the")

_IDLE_SOURCES = (("receiver", "forward"), ("sender", "reverse"))

EVERYWHERE = Scope("everywhere", lambda view: True)
ROUND_TRIPS = workload_is("pingpong", "paced", "rpc", "connect", "tiered")
RELIABLE = Scope("over a reliable transport", lambda view: view["transport"] != "udp")
SOCKETS = Scope("over any transport but shm", lambda view: view["transport"] != "shm")
IP = over("tcp", "udp", "rsocket", "smc")
STREAM_SOURCE = workload_is("stream") & Scope(
    "on a role that sends", lambda v: (v["role"], v["direction"]) not in _IDLE_SOURCES
)
STREAM_SINK = workload_is("stream") & Scope(
    "on a role that receives",
    lambda v: v["direction"] == "both" or (v["role"], v["direction"]) in _IDLE_SOURCES,
)
SENDS = Scope("except on a flood's receiver", lambda v: (v["workload"], v["role"]) != ("flood", "receiver"))
RECEIVES = Scope("except on a flood's sender", lambda v: (v["workload"], v["role"]) != ("flood", "sender"))
FLOOD_RECEIVER = workload_is("flood") & role("receiver")
