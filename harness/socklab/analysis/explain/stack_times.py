"""The time that each trial of two cases spent in each stack of one role, for each message or in all."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import numpy.typing as npt

from socklab.analysis.cases import measured
from socklab.analysis.compare.contrasts import Side
from socklab.results.metrics import COSTED_ROLES

if TYPE_CHECKING:
    import pandas as pd  # it is slow to load, and most runs have no profile

Floats = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool_]

KERNEL = "_[k]"


def frames_of(stack: str) -> tuple[str, ...]:
    return tuple(stack.split(";"))


def short_name(frame: str) -> str:
    """For a sentence or a label. The arguments of a C++ template can fill several lines."""
    name = frame.removesuffix(KERNEL)
    return re.sub("<.{20,}>", "<…>", name) if "::" in name else name


def is_nameless(frame: str) -> bool:
    """Without a symbol, a frame has the name of its file in brackets."""
    return frame.startswith("[")


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(weights[order]), share * weights.sum())])


def is_profiled(side: Side) -> bool:
    return any(row.get("profile") for row in side.trials)


class Part(NamedTuple):
    """A function's own code, or the function with all that it calls."""

    function: str
    own: bool


@dataclass(frozen=True)
class Times:
    """One case. `ns` has a row for each stack and a column for each trial."""

    rounds: list[int]
    ns: Floats
    sample_ns: float
    """What one sample of a trial adds to its time for each message."""


@dataclass(frozen=True)
class StackTimes:
    role: str
    stacks: list[tuple[str, ...]]
    new: Times
    old: Times
    per_message: bool = True
    """A client counts no messages, so the times are then those of a whole trial."""

    def parts(self, least_share: float) -> dict[Part, Mask]:
        """The stacks of each part that has this share of the time of both cases together."""
        places: dict[Part, list[int]] = defaultdict(list)
        for place, frames in enumerate(self.stacks):
            places[Part(frames[-1], own=True)].append(place)
            for function in dict.fromkeys(frames):
                places[Part(function, own=False)].append(place)
        both = self.new.ns.mean(axis=1) + self.old.ns.mean(axis=1)
        least_ns, every = least_share * both.sum(), np.arange(len(both))
        return {part: np.isin(every, own) for part, own in places.items() if both[own].sum() >= least_ns}


def stack_times(sides: Sequence[Side]) -> Iterator[StackTimes]:
    """For each role that has samples in two trials of each side."""
    tables = [side.run.stacks(side.case) for side in sides]
    per_message = any(table["ns_per_message"].notna().any() for table in tables)
    column = "ns_per_message" if per_message else "ns"
    trials = [_trials(side, table, column) for side, table in zip(sides, tables, strict=True)]
    tables = [table[table["trial"].isin(own.values())] for table, own in zip(tables, trials, strict=True)]
    for role in COSTED_ROLES:
        own = [table[table["role"] == role] for table in tables]
        if min(table["repetition"].nunique() for table in own) < 2:
            continue
        names = sorted({stack for table in own for stack in table["stack"]})
        new, old = (
            _times(table, names, sorted(each), column) for table, each in zip(own, trials, strict=True)
        )
        yield StackTimes(role, [frames_of(name) for name in names], new, old, per_message)


def _trials(side: Side, table: pd.DataFrame, column: str) -> dict[int, int]:
    """That of each round. A search has several in a round, and as for any other cause the last one stands."""
    uncounted = set(table.loc[table[column].isna(), "trial"])
    rows = sorted(measured(side.trials), key=lambda row: row["trial"])
    return {row["repetition"]: row["trial"] for row in rows if row["trial"] not in uncounted}


def _times(table: pd.DataFrame, stacks: list[str], rounds: list[int], column: str) -> Times:
    """A stack that a trial lacks took no time in it, also if the trial has no sample at all."""
    cells = table.groupby(["stack", "repetition"], observed=True)[column].sum().unstack()
    ns = cells.reindex(index=stacks, columns=rounds).fillna(0).to_numpy(dtype=float)
    return Times(rounds, ns, float(ns.sum() / table["samples"].sum()))
