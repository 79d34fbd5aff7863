"""Finds a scenario by path or shipped name, and applies the user's overrides to it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import socklab
from socklab.errors import InputError
from socklab.scenario.case import read_settings
from socklab.scenario.layers import displaced_by, overlay
from socklab.scenario.model import Scenario
from socklab.scenario.parsing import CaseTable, flatten, grouped
from socklab.scenario.toml_files import MAX_NESTING, check_nesting, read_toml
from socklab.secrecy import errors_without_secrets
from socklab.settings.kinds import nearest, word
from socklab.settings.paths import relative_to

Source = Scenario | str | os.PathLike[str] | None


def shipped() -> dict[str, Path]:
    """The installed scenarios by name. An editable install keeps them apart from the Python files."""
    files = [file for folder in socklab.__path__ for file in Path(folder, "scenarios").glob("*.toml")]
    return {file.stem: file for file in sorted(files, key=lambda file: file.stem)}


def load_scenario(source: Source, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """A file, a shipped name, a Scenario or nothing, with overrides that fix their keys for every case."""
    origin = None
    if source is None or isinstance(source, Scenario):
        written = source.model_dump(exclude_none=True) if source else {}
    else:
        origin = _find(source)
        written = read_toml(origin)
        if not written:
            raise InputError(f'{origin}: holds no settings; start with a line such as workload = "pingpong"')
    try:
        check_nesting(dict(overrides or {}))
        with errors_without_secrets(written, overrides or {}):
            with relative_to(origin.parent if origin else Path()):
                data = Scenario._read_table(written)
            if origin:
                data.setdefault("name", origin.stem.strip()[:120] or "scenario")
            data = _overridden(data, overrides or {})
        return Scenario(**data)
    except RecursionError:
        raise InputError(f"a setting is nested more than {MAX_NESTING} levels deep; flatten it") from None
    except InputError as problem:
        if origin is None:
            raise
        changed = f" (with {', '.join(map(str, overrides))} set)" if overrides else ""
        raise InputError(f"{source}{changed}: {problem}") from None


def _find(source: str | os.PathLike[str]) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"a {type(source).__name__} is not a scenario; give a path, a shipped name or a Scenario"
        )
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib raises for an unknown user)
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 (pathlib raises for an overlong name)
        return path
    names = shipped()
    for name, file in names.items():
        if word(name) == word(source):
            return file
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{source}: no such scenario file; check the path")
    raise InputError(
        f"{source}: neither a file nor a shipped scenario; {nearest(str(source), names)} (see `socklab list`)"
    )


def _overridden(data: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    changes = grouped(overrides)
    fixed = read_settings({key: changes.pop(key) for key in list(changes) if key in CaseTable.model_fields})
    gone = displaced_by(fixed)

    def without(table: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if key not in gone}

    shared = flatten({key: data.pop(key) for key in list(data) if key in CaseTable.model_fields})
    data["sweep"] = without(data.get("sweep", {}))
    rows = [without(row) for row in data.get("case", [])]
    if rows != data.get("case", []) or changes.keys() & {"case", "baseline"}:
        # The cases no longer differ as the study's rows did, so they cannot answer its questions.
        data.get("study", {}).pop("question", None)
    if rows != data.get("case", []):
        # Rows without a label that differed only in a key that is now fixed have become one.
        data["case"] = list({repr(sorted(row.items())): row for row in rows}.values())
    if isinstance(data.get("baseline"), dict):
        data["baseline"] = without(data["baseline"]) or None
    elif "baseline" in data and "=" in data["baseline"]:
        parts = [part for part in data["baseline"].split(" ") if part.partition("=")[0] not in gone]
        data["baseline"] = " ".join(parts) or None
    for key, value in Scenario._read_table(changes).items():
        if key == "sweep" and (both := [path for path in value if path in fixed]):
            raise InputError(f"{both[0]} is both set and swept; leave one out")
        data[key] = data.get(key, {}) | value if key in ("sweep", "budget", "search") else value
    return data | overlay(overlay({}, shared), fixed)
