"""The profile of a case: the mean of those of its measured trials."""

from collections import defaultdict
from typing import TYPE_CHECKING

from socklab.analysis.cases import by_case, measured
from socklab.errors import InputError
from socklab.store import StoredRun

if TYPE_CHECKING:
    import pandas as pd

NOT_SAMPLED = "[not sampled]"
"""The rest of a role's CPU time. The scheduler charges a thread from its wake-up on, before it runs."""
_COLUMNS = (
    "role",
    "function",
    "self_ns_per_message",
    "total_ns_per_message",
    "self_ns",
    "total_ns",
    "samples",
)


def functions(run: StoredRun, case: str | None = None) -> "pd.DataFrame":
    """A row for each role and function, by falling own time. A total counts a recursive function once."""
    import pandas as pd

    stacks = _stacks(run, case)
    if stacks["case"].nunique() > 1:
        raise InputError(f"name one of the profiled cases: {', '.join(map(repr, stacks['case'].unique()))}")
    # A role that does little has trials without a sample, and those belong to the mean too.
    numbers = [row["trial"] for row in measured(by_case(run.rows)[stacks["case"].iloc[0]])]
    trials = len(numbers)
    sums: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0] * 5)
    columns = (stacks[name] for name in ("role", "stack", "samples", "ns", "ns_per_message"))
    for role, stack, samples, ns, per_message in zip(*columns, strict=True):
        frames = stack.split(";")
        for function in set(frames):
            own = function == frames[-1]
            parts = (own * per_message / trials, per_message / trials, own * ns / trials, ns / trials)
            sums[role, function] = [
                sum(pair) for pair in zip(sums[role, function], (*parts, own * samples), strict=True)
            ]
    table = pd.DataFrame([(*key, *values) for key, values in sums.items()], columns=list(_COLUMNS))
    table = table.sort_values(["self_ns", "total_ns", "function"], ascending=False, ignore_index=True)
    rows = run.frame().set_index("trial").loc[numbers]
    rests = []
    for role, sampled in table.groupby("role")[["self_ns_per_message", "self_ns"]].sum().iterrows():
        per_message = rows[f"{role}_cpu_per_message_ns"].astype(float).mean() - sampled["self_ns_per_message"]
        if (rest_ns := rows[f"{role}_cpu_ns"].astype(float).mean() - sampled["self_ns"]) > 0:
            per_message = max(per_message, 0)
            rests.append((role, NOT_SAMPLED, per_message, per_message, rest_ns, rest_ns, 0))
    return pd.DataFrame([*table.itertuples(index=False, name=None), *rests], columns=list(_COLUMNS))


def folded(run: StoredRun) -> list[str]:
    """A line for each stack, which begins with its case and its role, and ends with its samples."""
    counts = _stacks(run, None).groupby(["case", "role", "stack"])["samples"].sum().reset_index()
    return [
        f"{case.replace(';', ',')};{role};{stack} {samples}"
        for case, role, stack, samples in counts.itertuples(index=False)
    ]


def _stacks(run: StoredRun, case: str | None) -> "pd.DataFrame":
    if (stacks := run.stacks(case)).empty:
        what = run.folder if case is None else f"case {case!r}"
        raise InputError(
            f"{what} has no profile. That needs profile = true and a measured trial that was long enough "
            "for a sample, and a nightly job prunes profiles with the raw samples."
        )
    return stacks
