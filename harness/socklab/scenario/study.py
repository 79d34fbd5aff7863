"""The `[study]` table: what a published study asked, and where a run of its scenario cannot show that."""

from collections.abc import Mapping
from typing import Any

from socklab.errors import BadKeyError
from socklab.results.metrics import METRICS
from socklab.results.set_ups import SET_UPS
from socklab.scenario.parsing import as_table, grouped
from socklab.settings import kinds
from socklab.settings.quantities import shown

MOST_ENTRIES = 20


def _metric(value: object) -> str:
    if (name := kinds.word(value)) not in METRICS:
        raise ValueError(f"{shown(value)} is not a metric; {kinds.nearest(name, METRICS)}")
    return name


def _table(value: object, keys: Mapping[str, kinds.Kind], *required: str) -> dict[str, Any]:
    table = {}
    for key, given in grouped(as_table(value)).items():
        if key not in keys:
            raise BadKeyError(key[:80], f"unknown key; {kinds.nearest(key, keys)}")
        try:
            table[key] = keys[key].parse(given)
        except (ValueError, BadKeyError) as problem:
            raise BadKeyError(key, problem) from None
    if missing := [key for key in required if key not in table]:
        raise BadKeyError(missing[0], "is missing; add it")
    return table


def _tables(keys: Mapping[str, kinds.Kind], *required: str) -> kinds.Kind:
    def read(value: object) -> list[dict[str, Any]]:
        entries = value if isinstance(value, list | tuple) else [value]
        if len(entries) > MOST_ENTRIES:
            raise ValueError(f"has more than the limit of {MOST_ENTRIES} entries; use fewer")
        tables = []
        for number, entry in enumerate(entries, start=1):
            try:
                tables.append(_table(entry, keys, *required))
            except (ValueError, BadKeyError) as problem:
                raise BadKeyError(f"[{number}]", problem) from None
        return tables

    return kinds.Kind("a list of tables", read, takes_list=True)


SET_UP = kinds.choice(*SET_UPS)
_WORDS = kinds.text(400)
_QUESTION = {
    **dict.fromkeys(("row", "subject", "against", "found"), _WORDS),
    "metric": kinds.Kind("a metric", _metric),
    "by_stage": kinds.TRUTH,
    "unless": SET_UP,
}
_STUDY = {
    "one_host": kinds.TRUTH,
    "question": _tables(_QUESTION, "row", "subject"),
    "caveat": _tables({"text": _WORDS, "when": SET_UP}, "text"),
}
STUDY = kinds.Kind("a `[study]` table", lambda value: _table(value, _STUDY))


def check_rows(study: Mapping[str, Any], rows: set[str]) -> None:
    """Each question must be about one of the `rows` that the cases' references name."""
    for number, question in enumerate(study.get("question", []), start=1):
        if question["row"] not in rows:
            remedy = kinds.nearest(question["row"], rows) if rows else "give a case a reference with that row"
            raise BadKeyError(f"study.question[{number}].row", f"is the row of no reference; {remedy}")
