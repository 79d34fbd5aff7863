"""Keeps the rate of false verdicts down in a run that looks at its budgets after every round.

Each look is another chance for noise to cross a limit, so each may spend only a share of `ALPHA`. The share
falls with the number of rounds. It depends on nothing else, so a stored run is judged as it judged itself.
"""

from socklab.analysis.statistics import ALPHA
from socklab.store import StoredRun

# Consecutive looks share nearly all of their rounds, so together they miss far less often than the sum of
# their shares. With these two numbers, all looks from the fifth round on miss in less than `ALPHA` of runs,
# however long a run goes on (tests/analysis/test_looks.py).
_EARLY_SHARE = 1 / 7
_EARLY_ROUNDS = 10


def alpha_of_look(rounds: int) -> float:
    """How often Student's interval of so many rounds may miss, if the run can end at any round."""
    return ALPHA * _EARLY_SHARE * _EARLY_ROUNDS / max(rounds, _EARLY_ROUNDS)


def looks_at_budgets(run: StoredRun | None) -> bool:
    """Whether the run was to go on until its budgets were decided, even if it never had to."""
    return run is not None and "until_decided" in run.manifest


def verdict_alpha(run: StoredRun) -> float:
    """For the verdicts of a run. If a budget prolonged it, its figures have chosen the moment of its end."""
    if "until_decided" not in run.manifest or not run.manifest["until_decided"].get("prolonged"):
        return ALPHA
    return alpha_of_look(1 + max((row["repetition"] for row in run.rows), default=0))
