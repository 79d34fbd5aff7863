"""The result of a comparison."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from socklab.analysis.differences import Difference
from socklab.analysis.statistics import Verdict
from socklab.results.metrics import METRICS, Metric
from socklab.store.folder import FORMAT

if TYPE_CHECKING:
    import pandas as pd

_UNLISTED = {"listed": False}  # for the views; a program finds the same in `note`


@dataclass(frozen=True)
class Change:
    """One metric of one case, over that of `against`: the baseline, or the case in the older run.

    `ratio` is always `value` divided by `against_value`. Those are the two cases' figures, as the tables show
    them, unless `own_figures` is false; a note then says why. `basis` says how they were made.
    """

    case: str
    metric: str
    ratio: float | None
    ci_low: float | None
    ci_high: float | None
    verdict: Verdict
    value: float | None
    against: str
    against_value: float | None
    trials: int
    note: str
    basis: str
    rounds_needed: int | None = None
    """For an inconclusive verdict, about how many rounds in all would decide it, if more rounds can."""
    remark: str = field(default="", metadata=_UNLISTED)
    """The `note` without its list of bad trials."""
    doubt: str = field(default="", metadata=_UNLISTED)
    """Why it is not called better or the same, although its interval says so."""
    own_figures: bool = field(default=True, metadata=_UNLISTED)
    of_edges: bool = field(default=False, metadata=_UNLISTED)
    """Whether it is that of a host, a link or a flow, which `case` then names after the case."""
    declared: Metric | None = field(default=None, metadata=_UNLISTED, repr=False)
    """The metric, if the registry may lack it."""

    @property
    def definition(self) -> Metric:
        return self.declared or METRICS[self.metric]

    @classmethod
    def columns(cls) -> list[str]:
        """The fields that the DataFrame and the JSON have."""
        return [each.name for each in fields(cls) if not each.metadata]

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.columns()}

    @property
    def title(self) -> str:
        """What tells it from the other changes of its metric."""
        return self.case


@dataclass(frozen=True, kw_only=True)
class GroupChange(Change):
    """A case in the runs of `group`, over the same case in those of `against_group`."""

    scenario: str
    group: str
    against_group: str
    runs: int
    against_runs: int
    runs_needed: int | None
    """For an inconclusive verdict, about how many runs in each group would decide it."""

    @property
    def title(self) -> str:
        return f"{self.scenario}: {self.case} in the group {self.group}"


@dataclass(frozen=True)
class GroupDifference(Difference):
    """`old` is the value in the first group, and `new` is the value in `group`."""

    group: str


@dataclass(frozen=True)
class RunGroup:
    """The runs that have one value of a tag."""

    value: str
    runs: list[Path]


@dataclass(frozen=True)
class Comparison:
    """The changes within the run `new`, from the run `old` to it, or from the first of `groups` to the rest.

    With groups, `old` is the first run of the first group, and `new` is the last run of the last.
    """

    changes: list[Change]
    new: Path
    effect: float
    old: Path | None = None
    #: Between runs: how each case's ratio to the baseline changed.
    relative: list[Change] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    only_old: list[str] = field(default_factory=list)
    only_new: list[str] = field(default_factory=list)
    #: Between runs: why the newer run cannot be called free of regressions.
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: What got no verdict at all. Like an inconclusive verdict, it fails a gate that demands verdicts.
    unjudged: list[str] = field(default_factory=list)
    #: Between two runs: the runs from which the machine's drift was learnt.
    history: list[Path] = field(default_factory=list)
    #: How long one round of the newer run took, in seconds.
    round_s: float | None = None
    #: The tag by which the runs were grouped, if they were.
    by: str | None = None
    groups: list[RunGroup] = field(default_factory=list)

    @property
    def regressed(self) -> bool:
        """Whether the newer of two runs is worse. Within one run, a slower case is only information."""
        return self.old is not None and any(change.verdict == "worse" for change in self.changes)

    @property
    def undecided(self) -> list[Change]:
        """The inconclusive changes, apart from those of a metric that neither side has."""
        known = (c for c in self.changes if c.value is not None or c.against_value is not None)
        return [change for change in known if change.verdict == "inconclusive"]

    @property
    def table(self) -> "pd.DataFrame":
        """The changes, a row each."""
        import pandas as pd  # slow to import, and the command line does not need it

        columns = (GroupChange if self.groups else Change).columns()
        return pd.DataFrame([change.to_json() for change in self.changes], columns=columns)

    def to_json(self) -> dict[str, Any]:
        """What `socklab compare --json` prints."""
        groups = [{"value": group.value, "runs": [*map(str, group.runs)]} for group in self.groups]
        return {
            "format": FORMAT,
            "comparisons": [change.to_json() for change in self.changes],
            "old": self.old and str(self.old),
            "new": str(self.new),
            "effect": self.effect,
            "relative": [change.to_json() for change in self.relative],
            "differences": [asdict(difference) for difference in self.differences],
            "only_old": self.only_old,
            "only_new": self.only_new,
            "failures": self.failures,
            "notes": self.notes,
            "unjudged": self.unjudged,
            "history": [*map(str, self.history)],
            **({"by": self.by, "groups": groups} if groups else {}),
        }
