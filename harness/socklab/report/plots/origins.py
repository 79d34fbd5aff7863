"""Tells the runs of one plot apart."""

from collections.abc import Iterator, Sequence

from socklab.report.plots.canvas import label
from socklab.store import StoredRun


def origins(runs: Sequence[StoredRun]) -> list[str]:
    """A short name for each run: a tag that differs, or else its scenario, its start or its folder."""
    if len(runs) == 1:
        return [""]
    return next(names for names in _candidates(runs) if len(set(map(label, names))) == len(runs))


def _candidates(runs: Sequence[StoredRun]) -> Iterator[list[str]]:
    tags = [run.manifest.get("tags") or {} for run in runs]
    keys = dict.fromkeys(key for own in tags for key in own)
    differing = [key for key in keys if len({str(own.get(key)) for own in tags}) > 1]

    def tagged(chosen: Sequence[str]) -> list[str]:
        return [" ".join(f"{k}={own[k]}" if k in own else f"no {k}" for k in chosen) for own in tags]

    yield from (tagged([key]) for key in differing)
    known = tagged(differing)
    yield known
    if len({run.name for run in runs}) > 1:
        known = [f"{run.name} {text}".strip() for run, text in zip(runs, known, strict=True)]
        yield known
    starts = [str(run.manifest["started"]).replace("T", " ") for run in runs]
    for length in (len("2000-01-01 00:00"), len("2000-01-01 00:00:00")):
        yield [f"{text} {start[:length]}".strip() for text, start in zip(known, starts, strict=True)]
    yield [run.folder.name for run in runs]
    yield [f"run {place}" for place in range(1, len(runs) + 1)]
