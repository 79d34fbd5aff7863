"""Hides the secrets that socklab 0.2 and earlier stored, as a run is read. Its files stay as they are."""

import functools
import json
import re
from typing import Any, cast

import pyarrow as pa

from socklab.errors import InputError
from socklab.secrecy.hiding import Hider, may_have_secrets

_SETTING = re.compile(r"(?:^|_)(?:(?:env|vars|headers)_.+|command|setup|teardown|request|body)$")
_NAMES = ("case", "label", "baseline", "name", "description")
_CAPTURED = ("reason", "error", "output", "first_error", "cause", "note", "command")
_JSON_COLUMNS = ("exact", "commands", "evidence")


@functools.lru_cache(256)
def _case_ids(scenario: str) -> dict[str, str]:
    """The secrets shaped the stored ids. With today's, the cases pair with those of newer runs."""
    from socklab.scenario import Scenario  # slow to import, and only such a run needs it

    try:
        return {case.name: case.id for case in Scenario(**json.loads(scenario)).cases()}
    except InputError:  # it can no longer be run, so no newer run has its cases
        return {}


class OlderSecrets:
    def __init__(self, hider: Hider, cases: list[dict[str, Any]]) -> None:
        self._hider = hider
        today = _case_ids(json.dumps(hider.tables))
        names = {case.get("case_id"): hider.hide_known(case["case"]) for case in cases}
        self._ids = {stored: today[name] for stored, name in names.items() if name in today}

    @classmethod
    def of(cls, manifest: dict[str, Any]) -> "OlderSecrets | None":
        """None for a run that has none, as every run is that this version writes."""
        scenario = manifest.get("scenario") or {}
        if not may_have_secrets(scenario):
            return None
        hider = Hider(scenario)
        return (
            cls(hider, [*manifest["cases"], *(manifest.get("search") or ())]) if hider.secrets.typed else None
        )

    def manifest(self, manifest: dict[str, Any]) -> dict[str, Any]:
        tags = {key: self._hider.hide_known(str(text)) for key, text in (manifest.get("tags") or {}).items()}
        hidden = self.hide({key: value for key, value in manifest.items() if key != "scenario"})
        return cast(dict[str, Any], hidden) | {"scenario": self._hider.tables, "tags": tags}

    def hide(self, value: Any, name: str = "") -> Any:
        """JSON data, such as a trial of the journal, in which `name` is the key."""
        if isinstance(value, dict):
            return {key: self.hide(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return [self.hide(each, name) for each in value]
        if name == "case_id":
            return self._ids.get(value, value)
        if _SETTING.search(name) and value is not None:
            text = str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
            hidden = self._hider.hide_setting(text)
            value = value if hidden == text else hidden
        if isinstance(value, str) and (name in (*_NAMES, *_CAPTURED) or _SETTING.search(name)):
            value = self._hider.hide_known(value)
        return self._hider.secrets.scrub(value) if isinstance(value, str) and name in _CAPTURED else value

    def table(self, table: pa.Table) -> pa.Table:
        for place, name in enumerate(table.column_names):
            if not (
                name in (*_NAMES, *_CAPTURED, *_JSON_COLUMNS, "warnings", "case_id") or _SETTING.search(name)
            ):
                continue
            column = table.column(place)
            cells = column.to_pylist()
            distinct = {str(cell): cell for cell in cells}
            hidden = {key: self._cell(cell, name) for key, cell in distinct.items()}
            if hidden == distinct:
                continue
            cells = [hidden[str(cell)] for cell in cells]
            if name == "warnings":
                table = table.set_column(place, name, pa.array(cells, column.type))
            else:  # a secret that was a number is text now
                table = table.set_column(
                    place,
                    name,
                    pa.array([None if cell is None else str(cell) for cell in cells], pa.string()),
                )
        return table

    def _cell(self, cell: Any, name: str) -> Any:
        if name in _JSON_COLUMNS and cell:
            return json.dumps(self.hide(json.loads(cell)))
        return self.hide(cell, name)
