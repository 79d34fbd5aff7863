"""Counts, lists and names, as they stand in a sentence."""

from collections import Counter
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


def tally(counts: Counter[str]) -> str:
    """Such as "19 ok, 2 failed"."""
    return ", ".join(f"{count:,} {word}" for word, count in counts.most_common()) or "none"


def capital(text: str) -> str:
    return text[0].upper() + text[1:]


def shortened(text: str, longest: int) -> str:
    """Without its middle, because names tend to differ at their ends."""
    half = longest // 2
    return f"{text[:half]}…{text[-half:]}" if len(text) > longest else text


def quoted(name: str) -> str:
    """A name may hold spaces and whole sentences, so it is set off from ours."""
    return f"“{shortened(name, _LONGEST_NAME)}”"


def some_of(names: Sequence[str], noun: str) -> str:
    """One or two names, or else how many there are."""
    return listed(map(quoted, names)) if len(names) <= 2 else counted(len(names), noun)
