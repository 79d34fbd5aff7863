"""The settings of the private link."""

import dataclasses
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from socklab.settings import kinds, quantities
from socklab.settings.declaration import Setting, declared, setting
from socklab.settings.kinds import Kind
from socklab.settings.needs import NOTHING
from socklab.settings.paths import PATH
from socklab.settings.scopes import EVERYWHERE, Scope, View
from socklab.settings.traces import Trace

DEFAULT_LINK_MTU = 1500
REVERSE = "reverse."

_QUEUE_TIME, _QUEUE_SIZE = kinds.time("0s", "60s"), kinds.size("0 B", "512 MiB")
_LONGEST_BURST = 10_000


def _queue(value: object) -> int | str:
    is_time = isinstance(value, str) and re.search(r"(?<!byte)s\s*$|sec|min", value, re.IGNORECASE)
    parsed: int | str = (_QUEUE_TIME if is_time else _QUEUE_SIZE).parse(value)
    return parsed


def _spell_queue(value: int | str) -> str:
    return quantities.format_size(value) if isinstance(value, int) else value


def _burst(value: object) -> int | float:
    number, unit = quantities.split(value, "10")
    if unit not in ("", "packets") or not 1 <= number <= _LONGEST_BURST:
        raise ValueError(f"{quantities.shown(value)} is outside the limits; use 1 to 10,000 packets")
    return int(number) if number == int(number) else float(number)


def _with(text: str, holds: Callable[[View], Any]) -> Scope:
    """A key of the way out also acts on the way back, unless that has its own."""
    return Scope(f"with {text}", lambda view: bool(holds(view) or holds(_way_back(view))))


def _way_back(view: View) -> View:
    own = {key.removeprefix(REVERSE): value for key, value in view.items() if key.startswith(REVERSE)}
    return {**view, **{key: value for key, value in own.items() if value is not None}}


_LIMITED = _with("`rate` or `trace`", lambda view: view["rate"] or view["trace"])


@dataclass(kw_only=True)
class WaySettings:
    """One direction of the private link."""

    jitter_ns: int = setting(
        "The most that a packet's delay differs from half of `rtt`, either way",
        kinds.time("0s", "5s"),
        "0s",
        needs=NOTHING,
    )
    loss: float = setting(
        "The share of packets that are dropped at random", kinds.share("0%", "100%"), 0.0, needs=NOTHING
    )
    loss_burst: float | None = setting(
        "The mean number of packets that are lost in a row. By default, losses are independent",
        Kind("1 to 10,000", _burst, float, "number"),
        scope=_with("`loss`", lambda view: view["loss"]),
        needs=NOTHING,
    )
    reorder: float = setting(
        "The share of packets that the next one of their flow overtakes",
        kinds.share("0%", "50%"),
        0.0,
        needs=NOTHING,
    )
    rate_bps: float | None = setting(
        "The rate, counting each packet from its Ethernet header on",
        kinds.BIT_RATE,
        instead_of="trace",
        needs=NOTHING,
    )
    trace: str | None = setting(
        "A file with the [rate over time](link.md#traces)",
        PATH,
        shapes=False,
        instead_of="rate",
        needs=NOTHING,
    )
    queue_ns: int | None = setting(
        "The queue in front of the rate. By default it holds one round trip, and at least 20 ms, or 500 ms "
        "with CoDel",
        Kind("a time up to 60s, or a size", _queue, unit="ns", spell=_spell_queue),
        scope=_LIMITED,
        needs=NOTHING,
    )
    aqm: str = setting(
        "The queue's discipline", kinds.choice("fifo", "codel", "fq_codel"), "fifo", _LIMITED, needs=NOTHING
    )
    ecn: bool = setting(
        "Mark packets in the place of dropping them, and turn TCP's ECN on at both ends",
        kinds.TRUTH,
        False,
        _with("`aqm` codel or fq_codel", lambda view: view["aqm"] != "fifo") & _LIMITED,
        needs=NOTHING,
    )
    rates: Trace | None = None
    """What `trace` holds. This goes into the `case_id`, and the path does not."""

    @property
    def mean_bps(self) -> float:
        """0 is no limit."""
        return self.rates.mean_bps if self.rates else self.rate_bps or 0

    @property
    def queue_bytes(self) -> float:
        return (self.queue_ns or 0) * self.mean_bps / 8e9

    def shape(self) -> dict[str, Any]:
        """What stands for the way back in the `case_id`."""
        return {name: value for name, value in vars(self).items() if value and name != "trace"}


@dataclass(kw_only=True)
class LinkSettings(WaySettings):
    """The private link. Its inherited fields are those of the way from the sender to the receiver."""

    rtt_ns: int = setting(
        "The round-trip delay, half of it in each direction", kinds.time("0s", "10s"), "0s", needs=NOTHING
    )
    reverse: WaySettings | None = None
    """The way back, if it differs."""
    emulated: bool = True
    """Whether it has a relay. A sweep that includes `rtt = 0` has one there too, to compare alike."""

    @property
    def ways(self) -> tuple[WaySettings, WaySettings]:
        return self, self.reverse or self

    def held_bytes(self, way: WaySettings) -> float:
        """The most that one direction can have on its way. It is unknown without a rate."""
        held_ns = self.rtt_ns / 2 + way.jitter_ns + (way.queue_ns or 0)
        return held_ns * way.mean_bps / 8e9 if way.mean_bps else math.nan


def _for_the_way_back(key: str, out: Setting) -> Setting:
    return dataclasses.replace(
        out,
        description=f"`{key}` for the way back. By default, that of the way out",
        default=None,
        instead_of=out.instead_of and REVERSE + out.instead_of,
        scope=out.scope if out.scope is EVERYWHERE else _on_the_way_back(out.scope),
    )


def _on_the_way_back(scope: Scope) -> Scope:
    return Scope(scope.text, lambda view: scope.holds(_way_back(view)))


REVERSE_KEYS = {REVERSE + key: _for_the_way_back(key, out) for key, out in declared(WaySettings).items()}
