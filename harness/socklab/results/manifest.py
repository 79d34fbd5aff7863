"""The types of a run's `manifest.json`. docs/results.md describes each key.

They are plain dicts at run time, so the keys that another version of socklab wrote are kept.
"""

from datetime import UTC, datetime
from functools import cache
from types import UnionType
from typing import Any, NotRequired, Required, TypedDict, get_args, get_origin, get_type_hints, is_typeddict

from socklab.results.client_metrics import Declaration, is_declaration

#: What socklab found out about one host, such as its kernel and its sysctls.
HostFacts = dict[str, Any]


class CaseEntry(TypedDict, total=False):
    case: Required[str]
    case_id: str
    label: str | None
    swept: dict[str, Any]
    reference: dict[str, Any]
    baseline: str | None


class Placement(TypedDict):
    """The names of the hosts of each role."""

    senders: list[str]
    receivers: list[str]
    backend: str | None
    proxy: NotRequired[str]


class Retry(TypedDict):
    """One attempt to reconnect to a host, and the trial during which it was lost."""

    time: str
    host: str
    reconnected: bool
    error: str | None
    case: str
    repetition: int
    reason: str | None
    sent: int | None
    received: int | None


class Resumption(TypedDict):
    """One `socklab run --resume`. `trials` counts the trials that the run already had."""

    time: str
    trials: int
    hosts: dict[str, HostFacts]
    socklab: NotRequired[str]


class SearchStep(TypedDict):
    """One rate that a capacity search tried, and the case that holds its trials."""

    rate: float
    passed: bool
    case: str


class SearchResult(TypedDict):
    """What the capacity search found for one case."""

    case: str
    case_id: str
    capacity_per_s: float | None
    unsupported: bool
    note: str
    steps: list[SearchStep]
    budget: dict[str, str]


class PrecisionResult(TypedDict):
    """Whether a run with `precision` reached it. `without_figures` names the cases that prevented that."""

    asked: float
    reached: bool
    rounds: int
    without_figures: NotRequired[list[str]]


class UntilDecided(TypedDict):
    """Marks a run that looks at its budgets after every round. `prolonged` says whether they added one."""

    time_budget: str
    prolonged: bool


class Origin(TypedDict, total=False):
    """Where an imported run came from. `digest` is the same whenever the same result is imported."""

    tool: str
    files: list[str]
    digest: str


class GateCheck(TypedDict):
    """What the `gate`, which is "require" or "pytest", found. It passed if it has no problems."""

    gate: str
    problems: list[str]
    budget: NotRequired[dict[str, str]]
    case: NotRequired[str | None]


class BuildEntry(TypedDict):
    """One revision with one command. The later keys are there once the run has tried to build it."""

    repo: str
    revision: str
    command: str | None
    commit: str
    subject: str
    uncommitted: bool
    key: NotRequired[str]
    cached: NotRequired[bool]
    rebuilt: NotRequired[bool]
    error: NotRequired[str | None]
    log: NotRequired[str]


class Manifest(TypedDict, total=False):
    """A stored manifest has `format`, `name`, `started`, `state` and `cases`. Any other key may be absent."""

    format: int
    socklab: str
    id: str
    name: str
    description: str | None
    tags: dict[str, str]
    started: str
    finished: str | None
    state: str
    trials: int
    scenario: dict[str, Any]
    seed: int
    command: str
    inventory: str | None
    cases: list[CaseEntry]
    baseline: str | None
    budget: dict[str, str]
    client_metrics: list[Declaration]
    table: str | None
    plots: list[str] | None
    placement: Placement
    hosts: dict[str, HostFacts]
    network_settings: dict[str, dict[str, Any]]
    kernels: dict[str, str]
    resumed: list[Resumption]
    retries: list[Retry]
    error: str | None
    search: list[SearchResult]
    precision: PrecisionResult
    until_decided: UntilDecided
    failed_against: str
    checks: list[GateCheck]
    imported: Origin
    builds: list[BuildEntry]


def timestamp() -> str:
    """The present time, as manifests and rows spell it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def problem_with(manifest: dict[str, Any]) -> str | None:
    """Names the first key that is missing, or that is not the text, list or table that is declared above."""
    if key := _bad_key(manifest, Manifest, required=("name", "started", "state", "cases")):
        return f"its {key!r} is missing or of the wrong type"
    for case in manifest["cases"]:
        if key := _bad_key(case if isinstance(case, dict) else {}, CaseEntry, required=("case",)):
            return f"the {key!r} of one of its cases is missing or of the wrong type"
    for check in manifest.get("checks") or []:
        if key := _bad_key(check if isinstance(check, dict) else {}, GateCheck, ("gate", "problems")):
            return f"the {key!r} of one of its checks is missing or of the wrong type"
    for build in manifest.get("builds") or []:
        needed = ("repo", "revision", "commit", "subject")
        if key := _bad_key(build if isinstance(build, dict) else {}, BuildEntry, needed):
            return f"the {key!r} of one of its builds is missing or of the wrong type"
    if not all(map(is_declaration, manifest.get("client_metrics") or [])):
        return "one of its 'client_metrics' lacks a name, a known unit or a direction"
    return None


def _bad_key(entry: dict[str, Any], declared: type, required: tuple[str, ...]) -> str | None:
    for key, expected in _json_types(declared).items():
        value = entry.get(key)
        if not isinstance(value, expected) and (value is not None or key in required):
            return key
    return None


@cache
def _json_types(declared: type) -> dict[str, type]:
    types = {}
    for key, hint in get_type_hints(declared).items():
        present = get_args(hint)[0] if isinstance(hint, UnionType) else hint
        types[key] = dict if is_typeddict(present) else get_origin(present) or present
    return {key: found for key, found in types.items() if found in (str, list, dict)}
