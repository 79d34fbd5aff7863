"""The order of trials: rounds that each run every case once, shuffled by the run's seed.

A schedule depends only on the seed and on the trials so far. Resuming replays it and skips what is stored.
"""

import hashlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from socklab.analysis.compare.looks import alpha_of_look
from socklab.analysis.compare.stopping import FEWEST_ROUNDS, in_doubt, too_wide, without_figures
from socklab.analysis.statistics import ALPHA
from socklab.results.client_metrics import declaration_of
from socklab.results.manifest import Manifest, UntilDecided
from socklab.results.trial import Row
from socklab.runner.trial_log import TrialLog
from socklab.scenario import Case, Scenario
from socklab.settings.quantities import parse_time

MAX_ROUNDS = 10_000


@dataclass(frozen=True)
class DueTrial:
    """A trial to run, and the columns that the schedule adds to its row."""

    case: Case
    repetition: int
    columns: Row = field(default_factory=dict)


class Schedule(Protocol):
    def rounds(self) -> Iterator[list[DueTrial]]:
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


def one_round(
    cases: Iterable[Case], seed: int, repetition: int, log: TrialLog, **columns: Any
) -> list[DueTrial]:
    return [
        DueTrial(case, repetition, {"order": order, **columns})
        for order, case in enumerate(shuffled(cases, seed, repetition))
        if log.wants(case, repetition)
    ]


class Rounds:
    """`repetitions` rounds, and then more for as long as `time_budget` allows.

    Those are for the cases with an interval that is wider than `precision`, or with an undecided budget.
    """

    def __init__(self, scenario: Scenario, seed: int, log: TrialLog) -> None:
        self._cases, self._seed, self._log = scenario.cases(), seed, log
        self._precision: float | None = scenario.precision
        self._budget = scenario.budget if scenario.runs_until_decided else None
        self._client_metrics = [*map(declaration_of, scenario.client_metrics)]
        self._time_budget: str = scenario.value("time_budget")
        self._baselines = {case.name: case.baseline or case.name for case in self._cases}
        self._added: list[DueTrial] | None = None
        self._prolonged = False
        self._precision_keys: dict[str, Any] = {}

    def rounds(self) -> Iterator[list[DueTrial]]:
        rounds = max(map(self._repetitions, self._cases))
        for repetition in range(rounds):
            due = [case for case in self._cases if repetition < self._repetitions(case)]
            yield one_round(due, self._seed, repetition, self._log)
        while self._begun(rounds + 1):  # when resuming
            if not self._prolonged and (doubtful := self._doubtful(rounds)):
                self._prolonged = not doubtful <= self._wide(rounds)
            rounds += 1
        while True:
            began_ns = time.monotonic_ns()
            wide, doubtful = self._wide(rounds), self._doubtful(rounds)
            self._log.wall_ns += time.monotonic_ns() - began_ns  # judging is in no trial's row
            if not (names := wide | doubtful) or (self._spent(rounds) and not self._begun(rounds)):
                break
            self._prolonged |= names != wide
            due = [case for case in self._cases if case.name in names]
            self._added = one_round(due, self._seed, rounds, self._log)
            yield self._added
            rounds += 1
        if self._precision is not None:
            lacking = without_figures([row for case in self._cases for row in self._log.rows[case.name]])
            found = {"asked": self._precision, "reached": not wide and not lacking, "rounds": rounds}
            self._precision_keys = {"precision": found | ({"without_figures": lacking} if lacking else {})}

    def remaining(self) -> int:
        if self._added is not None:
            return sum(self._log.wants(due.case, due.repetition) for due in self._added)
        return sum(self._log.still_due(case, self._repetitions(case)) for case in self._cases)

    def manifest_keys(self) -> dict[str, Any]:
        return self._precision_keys | ({"until_decided": self._until_decided()} if self._budget else {})

    def _until_decided(self) -> UntilDecided:
        return {"time_budget": self._time_budget, "prolonged": self._prolonged}

    def _begun(self, repetition: int) -> bool:
        return any(repetition in self._log.done[case.name] for case in self._cases)

    def _spent(self, rounds: int) -> bool:
        return self._log.wall_ns >= parse_time(self._time_budget) or rounds >= MAX_ROUNDS

    def _repetitions(self, case: Case) -> int:
        return FEWEST_ROUNDS if self._precision and "repetitions" not in case.given else case.repetitions

    def _wide(self, rounds: int) -> set[str]:
        """The cases that share a baseline with one whose interval is too wide after so many rounds."""
        if self._precision is None:
            return set()
        rows = [
            row for case in self._cases for row in self._log.rows[case.name] if row["repetition"] < rounds
        ]
        alpha = alpha_of_look(rounds) if self._prolonged else ALPHA  # as the run's verdicts will have it
        wide = {self._baselines[name] for name in too_wide(rows, self._baselines, self._precision, alpha)}
        return {name for name, baseline in self._baselines.items() if baseline in wide}

    def _doubtful(self, rounds: int) -> set[str]:
        """The cases with a budget that is undecided after so many rounds, and their baselines."""
        if not self._budget:
            return set()
        manifest: Manifest = {"budget": self._budget, "until_decided": self._until_decided()}
        manifest["client_metrics"] = self._client_metrics
        names = in_doubt(self._log.before(rounds, manifest), self._baselines)
        return names | {self._baselines[name] for name in names}
