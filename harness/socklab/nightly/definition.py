"""The nightly file: what to run, where to keep it, and which changes are accepted."""

import datetime
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from socklab.analysis.history.changepoints import Acceptance
from socklab.analysis.history.series import DERIVED
from socklab.analysis.statistics import SMALLEST_EFFECT
from socklab.errors import BadKeyError, InputError
from socklab.results.client_metrics import named
from socklab.results.metrics import COSTED_ROLES
from socklab.runner.permission import read_permissions
from socklab.scenario.keys import NAMED_TABLES
from socklab.scenario.parsing import Table, as_table, canonical_key, setting
from socklab.scenario.toml_files import read_toml
from socklab.settings import kinds
from socklab.settings.quantities import parse_truth, shown

_NAME, _PATH = kinds.text(1024), kinds.text(4096)
_DATE = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})")
_DAYS = re.compile(r"(\d{1,5})\s*(?:d|days?)?", re.IGNORECASE)


def _each(read: Callable[[Any], Any], accepts: str) -> kinds.Kind:
    """A list, or one entry that stands for a list of one."""

    def parse(value: object) -> list[Any]:
        entries = []
        for number, entry in enumerate(value if isinstance(value, list) else [value], 1):
            try:
                entries.append(read(entry))
            except (ValueError, InputError) as problem:
                raise BadKeyError(f"[{number}]", problem) from None
        return entries

    return kinds.Kind(accepts, parse)


def _date(value: object) -> str:
    if isinstance(value, datetime.date):
        return value.isoformat()[:10]
    if found := _DATE.fullmatch(str(value).strip()):
        return datetime.date(*map(int, found.groups())).isoformat()
    raise ValueError(f"{shown(value)} is not an unambiguous date; write the year first, as in 2026-03-14")


def _retention(value: object) -> bool | int:
    if not isinstance(value, bool) and (found := _DAYS.fullmatch(str(value).strip())):
        return int(found[1])
    try:
        return parse_truth(value)
    except ValueError:
        raise ValueError(f'{shown(value)} is not valid; write true, false or days, as in "30 days"') from None


def _watched(value: object) -> str:
    return named(_NAME.parse(value)).name


def _accepted_metric(value: object) -> str:
    return kinds.word(value) if kinds.word(value) in DERIVED else _watched(value)


def _tags(value: object) -> dict[str, str]:
    return {key.strip(): _NAME.parse(str(text)) for key, text in as_table(value).items()}


def _permissions(value: Any) -> list[str]:
    try:
        return sorted(read_permissions(value))
    except InputError as problem:
        raise ValueError(str(problem).removeprefix("allow: ")) from None


_HOSTS = _each(_NAME.parse, "a host, or a list of them")
_OVERRIDES = kinds.Kind("a table of scenario keys", lambda value: dict(as_table(value)))


class _Placed(Table):
    """What the file gives for all of its runs, and each [[run]] for itself."""

    manual: ClassVar[str] = "docs/nightly.md"

    sender: Any = setting("Where senders run", _HOSTS)
    receiver: Any = setting("Where receivers run", _HOSTS)
    backend: Any = setting("Where the backend runs, if the workload has one", _NAME)
    proxy: Any = setting("Where the proxy runs, if the scenario starts one", _NAME)
    set: Any = setting("Keys fixed for every case, as with --set", _OVERRIDES)
    allow: Any = setting(
        "What the scenarios may do to the hosts, as with --allow", kinds.Kind("a list", _permissions)
    )


class Entry(_Placed):
    """One [[run]]."""

    scenario: Any = setting("A path or a shipped name", _PATH)


class _Accept(Table):
    reason: Any = setting("Why the change is fine", _NAME)
    run: Any = setting("The first run at the new level", _PATH)
    date: Any = setting("The day of that run, in UTC", kinds.Kind("a date", _date))
    scenario: Any = setting("Only this scenario", _NAME)
    case: Any = setting("Only this case", _NAME)
    metric: Any = setting("Only this metric", kinds.Kind("a metric", _accepted_metric))


def _entry(value: object) -> Entry:
    entry = Entry.model_validate({"scenario": value} if isinstance(value, str) else value)
    if entry.scenario is None:
        raise ValueError('names no scenario; add a line such as scenario = "quickstart"')
    return entry


def _acceptance(value: object) -> Acceptance:
    given = _Accept.model_validate(value).model_dump(exclude_none=True)
    if not given.keys() & {"run", "date"}:
        raise ValueError("would accept every later regression too; add the `run` or the `date` of the change")
    if "run" in given:
        given["run"] = Path(given["run"]).name
    return Acceptance(**{"reason": "", **given})


class Definition(_Placed):
    """A nightly file. `load_definition` fills in the defaults and resolves the paths."""

    name: Any = setting("The title of the reports", _NAME)
    hosts: Any = setting("The inventory", _PATH)
    out: Any = setting("The folder of runs, which is the history", _PATH)
    reports: Any = setting("The folder of the dated reports and the index", _PATH)
    tags: Any = setting("Stored with every run", kinds.Kind("a table", _tags))
    metrics: Any = setting("What is watched for change points", _each(_watched, "a list of metrics"))
    effect: Any = setting("The smallest change worth an alarm", kinds.share("0.1%", "100%"))
    strict: Any = setting("Count degraded and unsupported trials as failures", kinds.TRUTH)
    bisect: Any = setting("Find the commit behind each new regression of a [build]", kinds.TRUTH)
    keep_samples: Any = setting("Keep raw samples", kinds.Kind("true, false or days", _retention))
    scenarios: Any = setting("Scenarios that need nothing of their own", _each(_entry, "a list"))
    run: Any = setting("A scenario with its own hosts or settings", _each(_entry, "[[run]] tables"))
    accept: Any = setting("Changes that no longer alarm", _each(_acceptance, "[[accept]] tables"))


def load_definition(path: Path) -> Definition:
    """Raises InputError, which names the file, the key, the cause and the remedy."""
    data = read_toml(path)
    try:
        given = Definition.model_validate(data)
    except InputError as problem:
        raise InputError(f"{path}: {problem}") from None
    entries = [*(given.scenarios or []), *(given.run or [])]
    if not entries:
        raise InputError(f'{path}: lists nothing to run; add a line such as scenarios = ["quickstart"]')
    folder = path.parent
    resolved = {
        "name": given.name or path.stem,
        "hosts": given.hosts and _beside(folder, given.hosts),
        "out": _beside(folder, given.out or "history"),
        "reports": _beside(folder, given.reports or "site"),
        "tags": given.tags or {},
        "effect": given.effect or SMALLEST_EFFECT,
        "accept": given.accept or [],
        "scenarios": None,
        "run": [_completed(entry, given, folder) for entry in entries],
    }
    return given.model_copy(update=resolved)


def _beside(folder: Path, path: str) -> Path:
    """A scheduler starts the job in any folder, so paths are relative to the nightly file."""
    return folder / os.path.expanduser(path)  # noqa: PTH111 (pathlib raises for an unknown user)


def _completed(entry: Entry, shared: Definition, folder: Path) -> Entry:
    own: dict[str, Any] = {role: getattr(entry, role) or getattr(shared, role) for role in COSTED_ROLES}
    path, written = _beside(folder, entry.scenario), Path(entry.scenario)
    is_file = written.suffix or len(written.parts) > 1 or os.path.isfile(path)  # noqa: PTH113 (overlong names)
    own["scenario"] = str(path) if is_file else entry.scenario
    own["allow"] = (shared.allow or []) if entry.allow is None else entry.allow
    own["set"] = _merged(shared.set or {}, entry.set or {})
    return entry.model_copy(update=own)


def _merged(below: Mapping[str, Any], above: Mapping[str, Any], *, names: bool = False) -> dict[str, Any]:
    """With `names`, the keys are names of the user's choice, and keep their case."""
    merged, own = ({k if names else canonical_key(k): v for k, v in each.items()} for each in (below, above))
    if not names and own.keys() & {"duration", "count"}:  # either replaces the other
        merged = {key: value for key, value in merged.items() if key not in ("duration", "count")}
    for key, value in own.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = (
            _merged(merged[key], value, names=names or key.rpartition(".")[2] in NAMED_TABLES)
            if nested
            else value
        )
    return merged
