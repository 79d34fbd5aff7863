"""The keys that only a [[flow]] has."""

import re
from dataclasses import dataclass

from socklab.settings import kinds
from socklab.settings.declaration import setting
from socklab.settings.needs import NOTHING
from socklab.settings.quantities import shown

MOST_FLOWS = 32
"""Each has two agents of its own."""
LINK_LABEL = "link"
_TAKEN = (LINK_LABEL, "main", "background", "backend", "proxy")


def _label(value: object) -> str:
    label = str(kinds.text(40).parse(value)).strip()
    if not re.fullmatch(r"\w[\w -]*", label):
        raise ValueError(f"{shown(value)} cannot be part of a key; use letters, digits, spaces, - and _")
    if kinds.word(label) in _TAKEN:
        raise ValueError(f"{shown(value)} is the label of another part of a trial; choose a different one")
    return label


LABEL = kinds.Kind("a name of at most 40 characters", _label)


@dataclass(kw_only=True)
class FlowSettings:
    label: str = setting(
        "Names it in results, and in keys such as `flow.LABEL.start`. By default `flow1`, `flow2` and so on",
        LABEL,
        needs=NOTHING,
    )
    start_ns: int = setting(
        "When it starts, counted from the beginning of `duration`",
        kinds.time("0s", "24h", bare_seconds=True),
        "0s",
        needs=NOTHING,
    )
    stop_ns: int = setting(
        "When it stops sending. By default at the end of `duration`",
        kinds.time("1ms", "24h", bare_seconds=True),
        needs=NOTHING,
    )
    rtt_ns: int | None = setting(
        "The round trip of its own path through the private link, in the place of `link.rtt`",
        kinds.time("0s", "10s"),
        needs=NOTHING,
    )
    enabled: bool = setting("Whether it takes part", kinds.TRUTH, True, needs=NOTHING)
