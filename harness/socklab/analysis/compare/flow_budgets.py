"""Checks each flow of a case against one bound of a budget, and answers with the flow that does worst."""

import math
from collections.abc import Sequence
from dataclasses import replace

from socklab.analysis.compare.bounds import BudgetCheck, Checker
from socklab.analysis.flows.stored_flows import Flow, answering_for

_WORST_LAST = ("met", "inconclusive", "broken")


def check_flows(checker: Checker, flows: Sequence[Flow], baseline: Sequence[Flow]) -> BudgetCheck | None:
    """A relative bound divides by the `baseline`'s flow of the same label. None if no flow can be checked."""
    bound, against = checker.bound, {flow.label: flow.trials for flow in baseline}
    checks = [
        replace(
            replace(checker, baseline=against.get(flow.label, [])).check(flow.trials, None), edge=str(flow)
        )
        for flow in answering_for(flows, checker.metric)
        if flow.label in against or not bound.relative
    ]
    sign = -1 if bound.operator.startswith(">") else 1

    def badness(check: BudgetCheck) -> tuple[bool, int, float]:
        return (
            check.broken,
            _WORST_LAST.index(check.outcome),
            -math.inf if check.value is None else sign * check.value,
        )

    worst = max(checks, key=badness, default=None)
    if worst and (others := [check.edge for check in checks if check.broken and check is not worst]):
        also = f"it is also broken by {', '.join(others)}"
        return replace(worst, note="; ".join(filter(None, [worst.note, also])))
    return worst
