"""The patterns: which hosts send to which, in which step."""

from collections.abc import Callable, Sequence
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
    steps: dict[int, list[tuple[_Host, _Host]]] = {}
    for i, sender in enumerate(sending):
        for j, receiver in enumerate(receiving):
            if sender != receiver:
                steps.setdefault(step_of(i, j), []).append((sender, receiver))
    return [steps[number] for number in sorted(steps)]
