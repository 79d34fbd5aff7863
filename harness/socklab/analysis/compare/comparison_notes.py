"""The sentences below a comparison's table: about capacity searches, drift and noise."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from socklab.analysis.cases import measured
from socklab.analysis.compare.drift import KnownDrift
from socklab.analysis.compare.groups import some
from socklab.analysis.compare.repeats import Chosen
from socklab.analysis.history.levels import SHORT_HISTORY
from socklab.results.findings import NOISE_CODES
from socklab.results.manifest import Manifest
from socklab.results.trial import TrialRow
from socklab.results.units import show


def lost_capacities(old: Manifest, new: Manifest, name: str = "the newer run") -> Iterator[str]:
    before = {search["case"] for search in old.get("search") or [] if search["capacity_per_s"]}
    for search in new.get("search") or []:
        if search["case"] in before and not (search["capacity_per_s"] or search.get("unsupported")):
            yield f"{search['case']}: {name} found no capacity: {search.get('note')}"


def capacity_notes(old: Manifest, new: Manifest) -> Iterator[str]:
    before = {search["case"]: search["capacity_per_s"] for search in old.get("search") or []}
    for search in new.get("search") or []:
        if (case := search["case"]) in before:
            rates = " → ".join(show(rate, "per_s") for rate in (before[case], search["capacity_per_s"]))
            yield f"Capacity of {case}: {rates}. Each run searched once, so there is no interval or verdict."


def drift_notes(drifts: Sequence[KnownDrift]) -> Iterator[str]:
    scatters = [each.scatter for each in drifts]
    if (repeats := max((each.repeats.runs for each in drifts if each.repeats), default=0)) > 1:
        yield f"A difference has repeated in {repeats} runs, so it is not treated as drift."
    if known := [math.expm1(math.sqrt(scatter.variance)) for scatter in scatters if scatter]:
        yield f"The intervals allow for the drift between earlier runs (up to {max(known):.1%})."
    if None in scatters:
        yield (
            f"{'For some cases, no' if known else 'No'} other runs were used, so the intervals allow for as "
            "much drift as a shared machine has. To find smaller differences, store "
            f"{SHORT_HISTORY} runs of the older variant in one folder, or put both variants into one run."
        )


def history_notes(used: Sequence[Path], chosen: Chosen) -> Iterator[str]:
    """Names every run that had a part in the verdicts, and those that could not be used."""
    for parent in dict.fromkeys(run.parent for run in used):
        yield f"Runs used from {parent}: {', '.join(run.name for run in used if run.parent == parent)}."
    if chosen.unfit:
        yield f"Not used, because the scenario, the hosts or socklab's version differ: {some(chosen.unfit)}."
    yield from (f"A run could not be used: {error}" for error in dict.fromkeys(chosen.unreadable))


def noise_notes(rows: Sequence[TrialRow]) -> Iterator[str]:
    warnings = [warning for row in measured(rows) for warning in row.get("warnings") or []]
    for code in NOISE_CODES:
        if seen := [warning for warning in warnings if warning["code"] == code]:
            where = f"Noise ({code}) in {len(seen)} of {len(measured(rows))} trials"
            yield f"{where}; in one, {seen[0]['cause']}. Remedy: {seen[0]['remedy']}."
