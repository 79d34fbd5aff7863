"""Where a setting acts: conditions on one role of one case, each with its wording for messages and docs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

View = Mapping[str, Any]
"""One role's settings in their canonical spelling, and its name under "role". Or those of one table."""


@dataclass(frozen=True)
class Scope:
    """Scopes with the same wording are equal."""

    text: str
    holds: Callable[[View], bool] = field(compare=False)

    def __and__(self, other: "Scope") -> "Scope":
        if EVERYWHERE in (self, other):
            return other if self is EVERYWHERE else self
        return Scope(f"{self.text}, {other.text}", lambda view: self.holds(view) and other.holds(view))

    def __or__(self, other: "Scope") -> "Scope":
        return Scope(f"{self.text}; or {other.text}", lambda view: self.holds(view) or other.holds(view))


def listed(words: Sequence[str], joint: str = "or") -> str:
    """Words as a sentence lists them: "a, b or c"."""
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} {joint} {words[-1]}"


def _among(key: str, lead: str) -> Callable[..., Scope]:
    def scope(*words: str) -> Scope:
        return Scope(f"{lead} {listed(words)}", lambda view: view[key] in words)

    return scope


workload_is = _among("workload", "in")
over = _among("transport", "over")
engine_is = _among("engine", "with engine")
wait_is = _among("wait", "with wait")
protocol_is = _among("protocol", "with protocol")
role = _among("role", "on the")

EVERYWHERE = Scope("everywhere", lambda view: True)
RELIABLE = Scope("over a reliable transport", lambda view: view["transport"] != "udp")
SOCKETS = Scope("over any transport but shm", lambda view: view["transport"] != "shm")
IP = over("tcp", "udp", "mptcp", "rsocket", "smc")
