"""Sets each case beside its baseline, or beside itself in an older run, and says what differs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from socklab.analysis.cases import by_case
from socklab.analysis.compare.changes import Change, Comparison
from socklab.analysis.compare.contrasts import Side
from socklab.analysis.differences import Difference, differences
from socklab.analysis.explain.causes import Cause, Outcome, find_causes
from socklab.analysis.explain.functions import Functions, compare_functions
from socklab.analysis.explain.observations import Observations, observations
from socklab.analysis.explain.stage_causes import stage_causes
from socklab.analysis.explain.tails import Tail, intruders_of, tail_of
from socklab.results.metrics import BY_COLUMN, COSTED_ROLES
from socklab.results.units import show_mean
from socklab.scenario.stored_keys import keys_by_column
from socklab.store import StoredRun

_NO_SETTINGS = {
    *("run", "scenario", "trial", "case", "case_id", "repetition", "started", "status", "reason", "warnings"),
    *("path", "shared_kernel", "limited_by", "stamp_source", "baseline_figures", "order"),
    *("findings", "replies", "search_step", "client_metrics", "slice_pairs"),
}
_LACKS = (
    "system calls, wake-ups, user and system time, waits for a CPU, TCP's window limits and the kernel's "
    "network counters"
)
_FIRST_CAUSES = 3
_NOTHING = "Nothing that was observed differs by enough to matter and by more than the trials scatter."
_ONLY_SMALL = "These differences are small, and may not account for the verdict."
_CPU_METRICS = ("cpu", "cpu_per_message", "cpu_per_byte", "cpu_percent")


@dataclass(frozen=True)
class CaseExplanation:
    case: str
    against: str
    """The baseline, or the case in the older run."""
    changes: list[Change]
    settings: list[Difference]
    """What was set differently. It has no part in finding or ranking the causes."""
    causes: list[Cause]
    notes: list[str]
    keys: Mapping[str, str]
    """The scenario's key for each column. `settings` has the columns' names and units."""
    functions: Functions
    intruders: list[str]
    """About each process that held up the slowest messages of this side alone."""

    def first_lines(self, against: str) -> list[str]:
        """For a failed test or a nightly regression."""
        found = [cause.text for cause in self.causes[:_FIRST_CAUSES]]
        notes = [note for note in self.notes if note != _NOTHING]  # the gate has found that something does
        named = filter(None, [self.functions.first_increase, *self.intruders[:1]])
        return [f"{self.case}, {against}: {text}" for text in [*named, *found] or notes]


class Explainer:
    """Without `old`, the cases of one run are set beside each other."""

    def __init__(self, new: StoredRun, old: StoredRun | None = None) -> None:
        self._between = old is not None
        self._runs = new, old or new
        self._rows = by_case(new.rows), by_case((old or new).rows)

    def of_comparison(
        self, comparison: Comparison, cases: set[str] | None = None, further: Sequence[Change] = ()
    ) -> list[CaseExplanation]:
        """`further` are verdicts on other metrics. They are explained where the comparison has none."""
        own, more = _by_cases(comparison.changes), _by_cases(_moved(further))
        return [
            self.of_case(*both, changes, more.get(both, []))
            for both, changes in own.items()
            if cases is None or both[0] in cases
        ]

    def of_case(
        self, case: str, against: str, changes: Sequence[Change], further: Sequence[Change] = ()
    ) -> CaseExplanation:
        named = zip(self._runs, self._rows, (case, against), strict=True)
        sides = [Side(run, name, rows.get(name, [])) for run, rows, name in named]
        these, others = seen = [observations(side) for side in sides]
        moved = _moved(changes) or list(further)
        find = partial(find_causes, these, others, _outcome(moved), paired=not self._between)
        signals, notes = find(), [*self._limits(these, others)]
        # A stage says where the time went, and the first signal says why.
        found = [*signals[:1], *stage_causes(sides, seen, moved), *signals[1:]]
        verdicts = {change.verdict for change in moved}
        judged = moved if signals else [*moved, *(each for each in further if each.verdict in verdicts)]
        costs = [cause for change in judged if (cause := _cpu_cause(change))]
        functions = compare_functions(sides, paired=not self._between)
        small = find(small=True) if moved and not (found or functions.changes) else []
        cost_first = bool(moved and _cpu_cause(moved[0]))
        # Errors cost time but are in no rate, so they put every other figure in doubt.
        errors = [cause for cause in signals if cause.name == "errors"]
        causes = _without_repeats([*errors, *(costs if cost_first else ()), *found, *costs, *small])
        if moved and not (found or costs or functions.changes):
            notes.insert(0, _ONLY_SMALL if small else _unexplained(moved, changes, these))
        elif not (causes or functions.changes) and min(len(these), len(others)) > 1:
            notes.insert(0, _NOTHING)
        settings = _settings(*map(_settings_in, sides))
        verdicts_given, intruders = [*changes, *further], _new_intruders(sides)
        return CaseExplanation(
            case, against, verdicts_given, settings, causes, notes, self._keys, functions, intruders
        )

    def tails(self, cases: set[str] | None = None) -> list[Tail]:
        """Of the newer run. A tail needs no baseline."""
        run, rows = self._runs[0], self._rows[0]
        chosen = [case for case in run.cases if case in rows and (cases is None or case in cases)]
        return [tail for case in chosen if (tail := tail_of(Side(run, case, rows[case])))]

    def of_hosts(self) -> list[Difference]:
        """What differs between the two runs for all their cases."""
        new, old = self._runs
        return [each for each in differences(old.manifest, new.manifest) if each.kind != "setting"]

    @cached_property
    def _keys(self) -> dict[str, str]:
        return keys_by_column(run.manifest.get("scenario") or {} for run in self._runs)

    def _limits(self, these: Observations, others: Observations) -> Iterator[str]:
        names = ("the newer run", "the older run") if self._between else ("the case", "the baseline")
        sides = dict(zip(names, (these, others), strict=True))
        if few := [name for name, trials in sides.items() if len(trials) < 2]:
            yield (
                f"No cause can be told from chance, because {' and '.join(few)} {_has(few)} fewer than two "
                "measured trials."
            )
        bare = [
            name
            for name, trials in sides.items()
            if trials and not any(agent["own_counters"] for seen in trials for agent in seen.agents)
        ]
        if bare:
            yield (
                f"{' and '.join(bare).capitalize()} {_has(bare)} no record of {_LACKS}. Older versions of "
                "socklab and other tools do not store them, so only the other figures were compared."
            )


def _new_intruders(sides: Sequence[Side]) -> list[str]:
    new, old = (intruders_of(side) for side in sides)
    known = {(each.role, each.process) for each in old}
    return [each.text for each in new if (each.role, each.process) not in known]


def _settings(new: Mapping[str, Any], old: Mapping[str, Any]) -> list[Difference]:
    sides = {name: (old.get(name), new.get(name)) for name in [*new, *old] if new.get(name) != old.get(name)}
    # A role's column repeats the case's own, unless the role has a value of its own.
    repeats = {f"{role}_{name}": both for name, both in sides.items() for role in COSTED_ROLES}
    own = {name: both for name, both in sides.items() if repeats.get(name) != both}
    return [Difference("setting", name, *both) for name, both in own.items()] if new and old else []


def _has(names: list[str]) -> str:
    return "have" if len(names) > 1 else "has"


def _settings_in(side: Side) -> Mapping[str, Any]:
    row: Mapping[str, Any] = side.trials[0] if side.trials else {}
    others = {*_NO_SETTINGS, *(metric.column for metric in side.run.client_metrics)}
    return {
        name: value
        for name, value in row.items()
        if name not in others and (name not in BY_COLUMN or name.endswith("_threads"))
    }


def _by_cases(changes: Sequence[Change]) -> dict[tuple[str, str], list[Change]]:
    found: dict[tuple[str, str], list[Change]] = {}
    for change in (change for change in changes if not change.of_edges):  # only whole trials are observed
        found.setdefault((change.case, change.against), []).append(change)
    return found


def _moved(changes: Sequence[Change]) -> list[Change]:
    return [change for change in changes if change.verdict in ("better", "worse")]


def _outcome(moved: Sequence[Change]) -> Outcome:
    worse = {change.verdict == "worse" for change in moved}
    return None if not worse else "both" if len(worse) > 1 else "worse" if True in worse else "better"


def _without_repeats(causes: Sequence[Cause]) -> list[Cause]:
    found: dict[str, Cause] = {}
    for cause in causes:
        found.setdefault(cause.name, cause)
    return list(found.values())


def _figures(change: Change) -> str:
    unit = change.definition.unit
    return f"{show_mean(change.value, unit)}, against {show_mean(change.against_value, unit)}"


def _cpu_cause(change: Change) -> Cause | None:
    """A verdict on CPU time is itself the observation, however small it is beside the time of a message."""
    role, _, name = change.metric.partition("_")
    if role not in COSTED_ROLES or name not in _CPU_METRICS:
        return None
    if change.value is None or change.against_value is None:
        return None
    text = f"The {role}'s {change.definition.title.removeprefix(f'{role} ')} was {_figures(change)}."
    return Cause(f"{role}_cpu_time", change.value, change.against_value, text)


def _unexplained(moved: Sequence[Change], changes: Sequence[Change], these: Observations) -> str:
    text = f"{moved[0].definition.title} is {_figures(moved[0])}, but no stored counter shows why."
    if same := [change.metric for change in changes if change.verdict == "same"]:
        text += f" {same[0]} is the same."
    if any(seen.figure("rtt_p50_ns") and seen.figure("stamped") is None for seen in these):
        text += " `timestamps = true` would show in which stage of the round trip the time goes."
    return text
