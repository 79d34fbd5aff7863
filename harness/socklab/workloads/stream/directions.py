"""Which endpoints of a stream send, and which receive."""

from typing import NamedTuple

from socklab.measurement.endpoints import Endpoint, Group


class Way(NamedTuple):
    """One direction of a stream."""

    name: str
    sources: list[Endpoint]
    sinks: list[Endpoint]


def ways(group: Group) -> list[Way]:
    both = Way("forward", group.senders, group.receivers), Way("reverse", group.receivers, group.senders)
    return [way for way in both if group.settings.direction in (way.name, "both")]


def sinks(group: Group) -> list[Endpoint]:
    return [sink for way in ways(group) for sink in way.sinks]
