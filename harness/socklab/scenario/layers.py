"""Lays settings over each other: the top level, the sweep, a [[case]] and `--set`."""

from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.keys import KEYS
from socklab.scenario.section import Given

_RIVALS = [
    (key.path, key._replace(name=key.setting.instead_of).path)
    for key in KEYS.values()
    if key.setting.instead_of
]


def displaced_by(given: Given) -> set[str]:
    """These keys, and those that answer the same question as one of them, as `count` does for `duration`."""
    return {*given, *(key for keys in _RIVALS if any(given.get(each) for each in keys) for key in keys)}


def overlay(below: Given, above: Given) -> dict[str, Any]:
    """`above` wins, also over the keys that it displaces."""
    if "duration" in above and "count" in above:
        raise BadKeyError("count", "duration and count both end a trial; keep one")
    gone = displaced_by(above)
    return {key: value for key, value in below.items() if key in above or key not in gone} | dict(above)
