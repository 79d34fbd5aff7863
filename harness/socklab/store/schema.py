"""Converts rows to Arrow tables and back, with types that do not depend on the values in one run.

A column's type follows from its name, so that one query can span the runs of many years. A metric's type is
in its row of `metrics`, a setting's follows from its kind, and the other types are declared here. A released
type must never change. A value that its column cannot hold (`threads = "auto"`, a list of CPUs) is kept in
the JSON column `exact`, so that every row reads back as it was written.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from socklab.results.findings import STORED_FIELDS
from socklab.results.metrics import BY_COLUMN, CLIENT_PREFIX, ROLES, STATISTICS
from socklab.results.trial import Row, TrialWarning

EXACT = "exact"
_ORDER = b"socklab.columns"


class _ColumnType(NamedTuple):
    arrow: pa.DataType
    holds: Callable[[Any], bool]


def _list_of(keys: Sequence[str]) -> _ColumnType:
    """A list of records whose fields are all text."""

    def holds(value: Any) -> bool:
        return isinstance(value, list) and all(
            isinstance(entry, dict)
            and entry.keys() == set(keys)
            and all(isinstance(text, str) for text in entry.values())
            for entry in value
        )

    return _ColumnType(pa.list_(pa.struct([(key, pa.string()) for key in keys])), holds)


_INTEGER = _ColumnType(pa.int64(), lambda v: type(v) in (int, float) and abs(v) < 2**63 and v == int(v))
_NUMBER = _ColumnType(pa.float64(), lambda v: type(v) is float or (type(v) is int and abs(v) <= 2**53))
_FLAG = _ColumnType(pa.bool_(), lambda v: type(v) is bool)
_TEXT = _ColumnType(pa.string(), lambda v: type(v) is str)
_JSON = _ColumnType(pa.string(), lambda v: True)
_WARNINGS = _list_of(tuple(TrialWarning.__annotations__))
_FINDINGS = _list_of(STORED_FIELDS)

#: The columns of a trial, and of the tables of roles and threads, that are neither metrics nor settings.
_NAMES = {
    _INTEGER: "trial repetition index thread cpu numa_node messages bytes dequeues path_mtu calls step",
    _NUMBER: "share repetitions",  # format 1 stores that setting as a double
    _FLAG: "local",
    _TEXT: """run scenario case case_id started status reason path background host launcher role kind label
        stamp_source limited_by interface tls_library name build_commit build_subject""",
    _JSON: """options features evidence baseline_figures host_settings commands own_counters shared_counters
        client_metrics replies expect slice_pairs series_bytes""",
    _WARNINGS: "warnings",
    _FINDINGS: "findings",
}
_DECLARED = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_OF_UNIT = {"count": _INTEGER, "bytes": _INTEGER, "flag": _FLAG, "text": _TEXT}
_PREFIXES = (*ROLES, "background", "server", "proxy")
_NUMBER_SUFFIXES = ("_ns", "_per_s", "_bps", "_percent", "_ratio", "_share")
_USERS_NAME = re.compile(rf"(({'|'.join(ROLES)})_)?(sysctl|vars|env|offload)_|server_headers_")
"""The type of such a column follows from its values."""
_CLIENT_SETTING = re.compile(rf"{CLIENT_PREFIX}(command|metrics(_.*)?)")

KEY_COLUMNS = ("trial", "case", "case_id", "repetition")
#: Every run has these columns, whatever its workload, so that a query can rely on them.
TRIAL_COLUMNS = (
    *("run", "scenario", *KEY_COLUMNS, "started", "status", "reason", "warnings"),
    *("workload", "transport", "engine", "wait", "size", "rate"),
    *("scheduled", "unsent", "sent", "received", "lost", "duplicates", "reordered", "late", "loss_ratio"),
    *(f"{delay}_{statistic}_ns" for delay in ("rtt", "service", "send_lag") for statistic in STATISTICS),
    *(f"jitter_{name}_ns" for name in ("stddev", "iqr", "p99_p50", "ipdv", "rfc3550")),
    *("elapsed_ns", "messages_per_s", "bytes_sent", "bytes_received", "goodput_bps"),
    *(
        f"{role}_{name}"
        for role in ROLES
        for name in ("host", "launcher", "cpu_ns", "cpu_per_message_ns", "cpu_per_byte_ns")
    ),
)


def plain(value: Any) -> Any:
    """The value as strict JSON data: no numpy types, NaN, infinity or unpaired surrogates."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {plain(str(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return str(value).encode(errors="replace").decode()


@cache
def _declared(name: str) -> _ColumnType | None:
    # The tables of roles and threads hold a role's metrics without the role's prefix.
    if found := BY_COLUMN.get(name) or BY_COLUMN.get(f"{ROLES[0]}_{name}"):
        return _INTEGER if found.integer else _NUMBER
    if name.endswith(_NUMBER_SUFFIXES) and not _USERS_NAME.match(name):
        return _NUMBER
    if name.startswith(CLIENT_PREFIX) and not _CLIENT_SETTING.fullmatch(name):
        return _NUMBER
    prefix, _, rest = name.partition("_")
    if name not in _DECLARED and prefix in _PREFIXES:
        return _declared(rest)
    return _DECLARED.get(name)


@cache
def _of_setting(name: str) -> _ColumnType | None:
    """Only writing needs it, so reading a finished run does not pay for the import."""
    from socklab.scenario.stored_keys import KINDS_BY_COLUMN

    # A column such as `receiver_size` is no key, and has the type of `size`.
    bare = re.sub(f"^(({'|'.join(_PREFIXES)})_)+", "", name)
    kind = KINDS_BY_COLUMN.get(name) or KINDS_BY_COLUMN.get(bare)
    return _OF_UNIT.get(kind.unit, _NUMBER) if kind else None


def _inferred(values: Iterable[Any]) -> _ColumnType | None:
    types = {type(value) for value in values if value is not None}
    if not types:
        return None
    return _FLAG if types == {bool} else _NUMBER if types <= {int, float} else _TEXT


def _cell(kind: _ColumnType, value: Any) -> Any:
    if value is None:
        return None
    if kind is _JSON or (kind is _TEXT and not kind.holds(value)):
        return json.dumps(value)
    if not kind.holds(value):
        return None
    return int(value) if kind is _INTEGER else value


def to_table(rows: Sequence[Row], always: Sequence[str] = KEY_COLUMNS) -> pa.Table:
    """Rows of JSON values as a table. An empty column of unknown type is named in the metadata only."""
    names = list(dict.fromkeys([*always, *(name for row in rows for name in row)]))
    exact: list[Row] = [{} for _ in rows]
    arrays = {}
    for name in names:
        values = [row.get(name) for row in rows]
        kind = _declared(name) or _of_setting(name) or _inferred(values)
        if kind is None:
            continue
        for kept, value in zip(exact, values, strict=True):
            if value is not None and not kind.holds(value):
                kept[name] = value
        arrays[name] = pa.array([_cell(kind, value) for value in values], kind.arrow)
    arrays[EXACT] = pa.array([json.dumps(kept) if kept else None for kept in exact], pa.string())
    return pa.table(arrays, metadata={_ORDER: json.dumps(names)})


def column_names(table: pa.Table) -> list[str]:
    """The names that the rows of the table were written with, in their order."""
    stored = (table.schema.metadata or {}).get(_ORDER)
    return json.loads(stored) if stored else [name for name in table.column_names if name != EXACT]


def to_columns(table: pa.Table, names: Iterable[str]) -> dict[str, list[Any]]:
    """The named columns as they were written, except that every whole number is an int."""
    present = set(table.column_names)
    columns = {}
    for name in names:
        if name not in present:
            columns[name] = [None] * table.num_rows
            continue
        columns[name] = _values(table.column(name), _declared(name))
    for place, kept in enumerate(_exact_values(table)):
        for name in kept.keys() & columns.keys():
            columns[name][place] = kept[name]
    return columns


def _values(column: pa.ChunkedArray, kind: _ColumnType | None) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if kind is _JSON:
        return [None if text is None else json.loads(text) for text in values]
    if pa.types.is_floating(column.type):
        return [int(v) if v is not None and v.is_integer() and abs(v) <= 2**53 else v for v in values]
    return values


def to_rows(table: pa.Table, names: Iterable[str] | None = None) -> list[Row]:
    columns = to_columns(table, column_names(table) if names is None else names)
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def object_columns(table: pa.Table) -> set[str]:
    """The columns whose values Arrow's own conversion would not give back as written."""
    nested = {name for name in table.column_names if _declared(name) in (_JSON, _WARNINGS, _FINDINGS)}
    return nested.union(*_exact_values(table))


def _exact_values(table: pa.Table) -> list[Row]:
    """For each row, the values that are kept in the column `exact`."""
    if EXACT not in table.column_names or table.column(EXACT).null_count == table.num_rows:
        return []
    return [json.loads(text) if text else {} for text in table.column(EXACT).to_pylist()]
