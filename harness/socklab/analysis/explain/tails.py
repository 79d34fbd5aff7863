"""What happened to the slowest messages of a case: their stage, and who had a role's CPU meanwhile."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from socklab.analysis import stages
from socklab.analysis.cases import measured
from socklab.analysis.compare.contrasts import Side
from socklab.analysis.explain.bursts import Rhythm, rhythm
from socklab.analysis.explain.stack_times import is_profiled
from socklab.measurement.tolerances import NOTICEABLE
from socklab.results.units import show
from socklab.store import StoredRun

if TYPE_CHECKING:
    import pandas as pd  # it is slow to load

_LEAST_SHARE = 0.1
"""Of the time of the slowest messages. A process that accounts for this much is named."""
_NEARLY_ALWAYS = 0.8


@dataclass(frozen=True)
class Intruder:
    """A process that had a role's CPU while the slowest messages were on their way."""

    role: str
    process: str
    length_ns: float
    period_ns: float | None
    """None unless it comes at regular times."""
    per_s: float
    share: float | None
    """Of the time of the slowest 1% of round trips. None unless the trials kept all their samples."""
    text: str


@dataclass(frozen=True)
class Tail:
    case: str
    stage: str | None
    processes: list[Intruder]
    sentences: list[str]


def tail_of(side: Side) -> Tail | None:
    """None if the case has neither timestamps nor a profile, or if they show nothing."""
    stamped = any(row.get("timestamps") for row in side.trials)
    stage, sentences = _stage(side.run.samples(side.case)) if stamped else (None, [])
    processes = intruders_of(side)
    sentences += [each.text for each in processes]
    return Tail(side.case, stage, processes, sentences) if sentences else None


def _stage(samples: pd.DataFrame) -> tuple[str | None, list[str]]:
    split = stages.of_samples(samples)
    if not (split and (excess := split.tail_excess()) and excess.means_ns[stages.TOTAL] > 0):
        return None, []
    part, longer = excess.largest, show(excess.means_ns[stages.TOTAL], "ns", trim=True)
    where = stages.in_words(part)
    doubt = ", but the trials do not agree on that" if excess.in_doubt(part) else ""
    return part, [
        f"The slowest 1% of round trips took {longer} longer than the median one. "
        f"{excess.share(part):.0%} of that was in {where}{doubt}."
    ]


def intruders_of(side: Side) -> list[Intruder]:
    """The most harmful first. A sample of the messages may lack the one that a process held up."""
    if not is_profiled(side) or (everywhere := _holds_of(side.run)).empty:
        return []
    rows, samples = measured(side.trials), side.run.samples(side.case)
    elapsed_ns = sum(row.get("elapsed_ns") or 0 for row in rows)
    complete = len(samples) >= max(1, sum(row.get("received") or 0 for row in rows))
    slowest = [trial.nlargest(max(1, len(trial) // 100), "rtt_ns") for _, trial in samples.groupby("trial")]
    slowest_ns = float(sum(messages["rtt_ns"].sum() for messages in slowest))
    ranked = []
    for (role, process), holds in everywhere.groupby(["role", "process"], observed=True):
        own = holds[holds["case"] == side.case]
        if own.empty or not elapsed_ns:
            continue
        met_ns, held_ns = _overlap_ns(own, slowest), own["length_ns"].sum()
        share, of_time = met_ns / (slowest_ns or 1), min(1, held_ns / elapsed_ns)
        # A process that is often on the CPU meets some slow messages by chance.
        beyond_chance = share >= of_time + _LEAST_SHARE * (1 - of_time)
        # Beside a worse one, a process has a small share although each of its visits holds a message up.
        always_stalls = met_ns >= _NEARLY_ALWAYS * held_ns
        if not (beyond_chance or (of_time >= NOTICEABLE and (always_stalls or not complete))):
            continue
        # Cases take turns, so only all of them together see every visit of the process.
        length_ns, period_ns, visits_ns = seen = rhythm(holds, own, elapsed_ns / len(rows))
        per_s = 1e9 / period_ns if period_ns else 1e9 * len(visits_ns) / elapsed_ns
        text = f"The process {process} took the {role}'s CPU {_how_long_and_often(seen, elapsed_ns)}."
        if complete:
            text += f" That is {share:.0%} of the time of the slowest 1% of round trips."
        found = Intruder(
            str(role), str(process), length_ns, period_ns, per_s, share if complete else None, text
        )
        ranked.append((share if complete else of_time, found))
    return [found for _, found in sorted(ranked, key=lambda pair: -pair[0])]


@lru_cache(maxsize=2)
def _holds_of(run: StoredRun) -> pd.DataFrame:
    """Every case needs those of the whole run, which has a file for each trial."""
    return run.intruders()


def _how_long_and_often(seen: Rhythm, elapsed_ns: float) -> str:
    figures = (seen.length_ns, seen.period_ns, seen.visits_ns.max(), elapsed_ns)
    length, period, longest, elapsed = (show(ns, "ns", trim=True) for ns in figures)
    if seen.period_ns:
        return f"for {length}, every {period}"
    if len(seen.visits_ns) == 1:
        return f"once in {elapsed}, for {length}"
    return f"{len(seen.visits_ns):,} times in {elapsed}, for {length} on average and {longest} at most"


def _overlap_ns(holds: pd.DataFrame, slowest: list[pd.DataFrame]) -> float:
    """For how much of their time the process had the CPU. With several CPUs, its holds may overlap."""
    held_ns = 0.0
    for messages in slowest:
        own = holds[holds["trial"] == messages["trial"].iloc[0]].sort_values("begin_ns")
        if own.empty:
            continue
        ends = np.maximum.accumulate((own["begin_ns"] + own["length_ns"]).to_numpy())
        begins = np.maximum(own["begin_ns"].to_numpy(), np.append(-np.inf, ends[:-1]))
        so_far = np.cumsum(ends - begins)
        clock = (
            np.column_stack([begins, ends]).ravel(),
            np.column_stack([so_far - (ends - begins), so_far]).ravel(),
        )
        sent = messages["time_ns"].to_numpy()
        held_ns += (np.interp(sent + messages["rtt_ns"].to_numpy(), *clock) - np.interp(sent, *clock)).sum()
    return float(held_ns)
