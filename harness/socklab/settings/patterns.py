"""The patterns: which hosts send to which, in which step."""

import random
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

from socklab.settings import kinds
from socklab.settings.quantities import parse_truth, shown

_Host = TypeVar("_Host")

MOST_HOSTS = 128
MOST_EDGES_AT_ONCE = 1024
"""Each has a thread in the controller, and two more at each of its ends."""
INTO_ONE_HOST = ("incast", "all-to-all")
"""Those in which a host receives from several others at once."""

_NAMES = ("pairs", "permutation", "incast", "all-to-all")


def _parse(value: object) -> str | bool:
    name = kinds.word(value).replace("_", "-")
    if name in _NAMES:
        return name
    try:
        if not parse_truth(value):
            return False
    except ValueError:
        pass
    raise ValueError(f"{shown(value)} is not known; {kinds.nearest(name, _NAMES)}")


PATTERN = kinds.Kind(", ".join(f"`{name}`" for name in (*_NAMES, "false")), _parse, lambda name: name or None)


def steps_of(
    pattern: str, senders: Sequence[_Host], receivers: Sequence[_Host]
) -> list[list[tuple[_Host, _Host]]]:
    """Every sender meets every receiver but itself, in exactly one step."""
    # A host on both sides has the same place on each, so that one shift of a permutation pairs all with
    # themselves, and is left out.
    both = [host for host in senders if host in receivers]
    sending, receiving = ([*both, *(h for h in side if h not in both)] for side in (senders, receivers))
    places = max(len(sending), len(receiving))
    step_of: Callable[[int, int], int] = {
        "pairs": lambda sender, receiver: sender * places + receiver,
        "permutation": lambda sender, receiver: (receiver - sender) % places,
        "incast": lambda sender, receiver: receiver,
        "all-to-all": lambda sender, receiver: 0,
    }[pattern]
    if pattern == "permutation" and len(both) == places > 4 and not places % 2:
        return [[(both[i], both[j]) for i, j in enumerate(step)] for step in _one_way_steps(places)]
    steps: dict[int, list[tuple[_Host, _Host]]] = {}
    for i, sender in enumerate(sending):
        for j, receiver in enumerate(receiving):
            if sender != receiver:
                steps.setdefault(step_of(i, j), []).append((sender, receiver))
    return [steps[number] for number in sorted(steps)]


@cache
def _one_way_steps(hosts: int) -> list[list[int]]:
    """Each host's receiver in each step, so that no two send to each other at once.

    Otherwise the queue of a slow direction would hold up the acknowledgements of the other, and both would
    look slow. Among an even number of hosts one shift is made of such pairs, so its edges change places with
    those of other steps. The order is always the same. Two or four hosts have no such order.
    """
    steps = [[(sender + shift) % hosts for sender in range(hosts)] for shift in range(1, hosts)]
    draw = random.Random(0)
    while one := next(filter(_mutual, steps), None):
        other, first = draw.choice(steps), draw.randrange(hosts)
        before = _mutual(one) + _mutual(other)
        _exchange(one, other, first)
        if _mutual(one) + _mutual(other) > before:
            _exchange(one, other, first)
    return steps


def _mutual(step: list[int]) -> int:
    return sum(step[receiver] == sender for sender, receiver in enumerate(step))


def _exchange(one: list[int], other: list[int], first: int) -> None:
    """This sender changes its receivers between two steps, and so do those whose receiver it then takes."""
    moved = [first]
    while (sender := one.index(other[moved[-1]])) != first:
        moved.append(sender)
    for sender in moved:
        one[sender], other[sender] = other[sender], one[sender]
