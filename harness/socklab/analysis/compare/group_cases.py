"""Finds each case again in the runs of a group, and in another group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from socklab.analysis.case_figures import case_value
from socklab.analysis.cases import identities, matching_cases, rounds
from socklab.analysis.compare.contrasts import Side, sides_of
from socklab.results.metrics import Metric
from socklab.results.trial import TrialRow
from socklab.store import StoredRun


@dataclass(eq=False)
class GroupCase:
    """One case with the same settings, in each run of a group that has it."""

    scenario: str
    name: str
    identity: tuple[str, int]
    sides: list[Side] = field(default_factory=list)

    @property
    def trials(self) -> list[TrialRow]:
        return [row for side in self.sides for row in side.trials]

    def flows(self) -> dict[str, "GroupCase"]:
        """Each flow as a case of its own, by label."""
        found: dict[str, GroupCase] = {}
        for label, side in (each for own in self.sides for each in own.flows().items()):
            name = f"{self.name} ({side.flow})"
            found.setdefault(label, GroupCase(self.scenario, name, self.identity)).sides.append(side)
        return found

    def values(self, metric: Metric, *, sound: bool = False) -> list[list[float]]:
        """The values of the trials, or of the `sound` ones, for each run that has any."""
        found = (rounds(side.sound() if sound else side.trials, metric) for side in self.sides)
        return [[*own.values()] for own in found if own]

    def figures(self, metric: Metric) -> list[float]:
        """The case's figure in each run that has one."""
        found = (
            case_value(own.trials, metric, own.histograms) for own in self.sides if rounds(own.trials, metric)
        )
        return [figure.value for figure in found if figure.value is not None]


def cases_of(runs: Sequence[StoredRun]) -> list[GroupCase]:
    """Cases that share a name but not their settings are kept apart, and their names get their ids."""
    cases: dict[tuple[str, tuple[str, int]], GroupCase] = {}
    for run in runs:
        sides = sides_of(run)
        for name, identity in identities(run.manifest["cases"]).items():
            case = cases.setdefault((run.name, identity), GroupCase(run.name, name, identity))
            case.sides.append(sides[name])
    names = Counter((case.scenario, case.name) for case in cases.values())
    for case in cases.values():
        if names[case.scenario, case.name] > 1:
            case_id, occurrence = case.identity
            case.name += f" ({case_id}{f' #{occurrence + 1}' if occurrence else ''})"
    return list(cases.values())


def counterparts(new: Sequence[GroupCase], old: Sequence[GroupCase]) -> dict[GroupCase, GroupCase]:
    """For each new case, the old one of the same scenario with its id, or else with its name.

    If each group has one scenario, the names of the two do not matter, as between two runs.
    """
    after, before = _by_scenario(new), _by_scenario(old)
    found: dict[GroupCase, GroupCase] = {}
    for scenario, own in after.items():
        others = next(iter(before.values())) if len(after) == len(before) == 1 else before.get(scenario, {})
        old_ids, new_ids = ({name: case.identity for name, case in cases.items()} for cases in (others, own))
        found |= {own[name]: others[against] for name, against in matching_cases(old_ids, new_ids).items()}
    return found


def _by_scenario(cases: Sequence[GroupCase]) -> dict[str, dict[str, GroupCase]]:
    found: dict[str, dict[str, GroupCase]] = {}
    for case in cases:
        found.setdefault(case.scenario, {})[case.name] = case
    return found
