"""Counts, lists and names, as they stand in a sentence."""

from collections.abc import Iterable, Sequence

_LONGEST_NAME = 80


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(parts: Iterable[str]) -> str:
    """Such as "a, b and c"."""
    *first, last = [*parts] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def best_and_worst(count: int) -> list[str]:
    return [f"the {count} {end}" if count > 1 else f"the {end}" for end in ("best", "worst")]


def quoted(name: str) -> str:
    """A name may hold spaces and whole sentences, so it is set off from ours."""
    half = _LONGEST_NAME // 2
    return f"“{name if len(name) <= _LONGEST_NAME else f'{name[:half]}…{name[-half:]}'}”"


def some_of(names: Sequence[str], noun: str) -> str:
    """One or two names, or else how many there are."""
    return listed(map(quoted, names)) if len(names) <= 2 else counted(len(names), noun)
