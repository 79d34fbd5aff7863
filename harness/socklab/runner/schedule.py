"""The order of trials: rounds that each run every case once, shuffled by the run's seed.

A schedule depends only on the seed and on the trials so far. Resuming replays it and skips what is stored.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from socklab.analysis.compare.stopping import FEWEST_ROUNDS, too_wide, without_figures
from socklab.results.trial import Row, TrialRow
from socklab.scenario import Case, Scenario
from socklab.settings.quantities import parse_time

MAX_ROUNDS = 10_000


@dataclass(frozen=True)
class Step:
    """A trial to run, and the columns that the schedule adds to its row."""

    case: Case
    repetition: int
    columns: Row = field(default_factory=dict)


class TrialLog:
    """The trials so far. Whole rows are kept only for a schedule that reads them."""

    def __init__(self, *, keep_rows: bool) -> None:
        self.done: defaultdict[str, set[int]] = defaultdict(set)
        self.rows: defaultdict[str, list[TrialRow]] = defaultdict(list)
        self.unsupported: set[str] = set()
        self.statuses: Counter[str] = Counter()
        self.wall_ns = 0
        self.folder: Path | None = None  # where they are stored, with their histograms
        self._keep_rows = keep_rows

    def add(self, row: TrialRow) -> None:
        self.done[row["case"]].add(row["repetition"])
        self.statuses[row["status"]] += 1
        self.wall_ns += row.get("wall_ns") or 0
        if row["status"] == "unsupported":
            self.unsupported.add(row["case"])
        if self._keep_rows:
            self.rows[row["case"]].append(row)

    def still_due(self, case: Case, repetitions: int) -> int:
        return 0 if case.name in self.unsupported else max(0, repetitions - len(self.done[case.name]))

    def wants(self, case: Case, repetition: int) -> bool:
        """What cannot run on these hosts is tried only once."""
        return case.name not in self.unsupported and repetition not in self.done[case.name]


class Schedule(Protocol):
    def rounds(self) -> Iterator[list[Step]]:
        """The trials still to run. Those of a round are in the log before the next round is asked for."""

    def remaining(self) -> int:
        """How many trials are foreseen, with the one under way."""

    def manifest_keys(self) -> dict[str, Any]:
        """Keys for the manifest. They are stored whenever they have changed."""


def shuffled(cases: Iterable[Case], seed: int, round_number: int) -> list[Case]:
    """By a hash, whose order, unlike `random`'s, no Python release can change."""
    return sorted(
        cases, key=lambda case: hashlib.sha256(f"{seed} {round_number} {case.name}".encode()).digest()
    )


def one_round(cases: Iterable[Case], seed: int, repetition: int, log: TrialLog, **columns: Any) -> list[Step]:
    return [
        Step(case, repetition, {"order": order, **columns})
        for order, case in enumerate(shuffled(cases, seed, repetition))
        if log.wants(case, repetition)
    ]


class Rounds:
    """`repetitions` rounds; with `precision`, more for the cases whose intervals are still too wide."""

    def __init__(self, scenario: Scenario, seed: int, log: TrialLog) -> None:
        self._cases, self._seed, self._log = scenario.cases(), seed, log
        self._precision: float | None = scenario.precision
        self._time_budget_ns = parse_time(scenario.value("time_budget"))
        self._baselines = {case.name: case.baseline or case.name for case in self._cases}
        self._added: list[Step] | None = None
        self._manifest_keys: dict[str, Any] = {}

    def rounds(self) -> Iterator[list[Step]]:
        rounds = max(map(self._repetitions, self._cases))
        for repetition in range(rounds):
            due = [case for case in self._cases if repetition < self._repetitions(case)]
            yield one_round(due, self._seed, repetition, self._log)
        if self._precision is None:
            return
        while self._begun(rounds + 1):  # when resuming
            rounds += 1
        while (due := self._unsettled(self._precision, rounds)) and (
            self._begun(rounds) or not self._spent(rounds)
        ):
            self._added = one_round(due, self._seed, rounds, self._log)
            yield self._added
            rounds += 1
        lacking = without_figures([row for case in self._cases for row in self._log.rows[case.name]])
        found = {"asked": self._precision, "reached": not due and not lacking, "rounds": rounds}
        self._manifest_keys = {"precision": found | ({"without_figures": lacking} if lacking else {})}

    def remaining(self) -> int:
        if self._added is not None:
            return sum(self._log.wants(step.case, step.repetition) for step in self._added)
        return sum(self._log.still_due(case, self._repetitions(case)) for case in self._cases)

    def manifest_keys(self) -> dict[str, Any]:
        return self._manifest_keys

    def _begun(self, repetition: int) -> bool:
        return any(repetition in self._log.done[case.name] for case in self._cases)

    def _spent(self, rounds: int) -> bool:
        return self._log.wall_ns >= self._time_budget_ns or rounds >= MAX_ROUNDS

    def _repetitions(self, case: Case) -> int:
        return FEWEST_ROUNDS if self._precision and "repetitions" not in case.given else case.repetitions

    def _unsettled(self, precision: float, rounds: int) -> list[Case]:
        """The cases that share a baseline with one whose interval is too wide after so many rounds."""
        rows = [
            row for case in self._cases for row in self._log.rows[case.name] if row["repetition"] < rounds
        ]
        wide = {self._baselines[name] for name in too_wide(rows, self._baselines, precision)}
        return [case for case in self._cases if self._baselines[case.name] in wide]
