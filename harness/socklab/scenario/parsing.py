"""Reads the tables of a scenario: forgiving about spelling, strict about meaning."""

import functools
import typing
from collections.abc import Mapping
from inspect import get_annotations
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from socklab.errors import BadKeyError
from socklab.scenario.keys import KEYS, NAMED_TABLES, SWITCHED_TABLES
from socklab.settings.declaration import Setting
from socklab.settings.flows import MOST_FLOWS
from socklab.settings.host_and_link import canonical_name
from socklab.settings.kinds import Kind, nearest, word
from socklab.settings.needs import NOTHING
from socklab.settings.quantities import shown

_IN_A_FLOW = "into a [[flow]]"


def _field_for(declaration: Setting) -> Any:
    """A model's field. It holds None unless it is given, because defaults are applied later."""
    field = Field(default=None, description=declaration.description)
    typing.cast("Any", field).metadata.append(declaration)
    return field


def setting(description: str, kind: Kind, default: Any = None) -> Any:
    """A key that only the controller reads. Those of a case are declared in `settings`, with their needs."""
    return _field_for(Setting(description, kind, default, needs=NOTHING))


def declarations(model: type[BaseModel]) -> dict[str, Setting]:
    return {
        key: found
        for key, field in model.model_fields.items()
        for found in field.metadata
        if isinstance(found, Setting)
    }


def canonical_key(written: object) -> str:
    """A dotted key without case and stray spaces, except in the names that the user chose."""
    head, dot, rest = str(written).partition(".")
    if dot and word(head) in NAMED_TABLES:
        return f"{word(head)}.{canonical_name(word(head), rest)}"
    return word(head) + (f".{canonical_key(rest)}" if dot else "")


def flatten(data: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as canonical dotted keys."""
    flat: dict[str, Any] = {}
    for written, value in data.items():
        path = f"{prefix}{written}"
        inner = flatten(value, f"{path}.") if isinstance(value, Mapping) else {canonical_key(path): value}
        for table in SWITCHED_TABLES:
            if f"{table}.enabled" in inner:
                inner[table] = inner.pop(f"{table}.enabled")
        if twice := flat.keys() & inner.keys():
            raise BadKeyError(min(twice), "is given twice, in different spellings; keep one")
        flat |= inner
    return flat


def as_table(value: object) -> Mapping[Any, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    if not isinstance(value, Mapping):
        raise ValueError(
            f"{shown(value)} is not a table; write keys and values under a [header] or in {{braces}}"
        )
    return value


def grouped(data: Mapping[Any, Any]) -> dict[str, Any]:
    """One level of a table: keys without case and stray spaces, and dotted ones moved into their tables."""
    plain: dict[str, Any] = {}
    dotted: dict[str, dict[str, Any]] = {}
    for written, value in data.items():
        head, dot, rest = str(written).partition(".")
        if dot:
            dotted.setdefault(word(head), {})[rest] = value
        elif word(head) in plain:
            raise BadKeyError(word(head), "is given twice, in different spellings; keep one")
        elif word(head) in SWITCHED_TABLES and not isinstance(value, Mapping | BaseModel | None):
            dotted.setdefault(word(head), {})["enabled"] = value
        elif value is not None:
            plain[word(head)] = value
    for head, inner in dotted.items():
        whole = plain.get(head, {})
        whole = as_table(whole) if isinstance(whole, BaseModel) else whole
        if not isinstance(whole, Mapping) or whole.keys() & inner.keys():
            raise BadKeyError(head, "is given twice, whole and in part; keep one")
        plain[head] = {**whole, **inner}
    return plain


class Table(BaseModel):
    """Frozen, with unknown keys refused. Mistakes raise InputError."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    place: ClassVar[str] = "to the top level, above the first [header]"
    """Where the keys that this class declares go in a file."""
    manual: ClassVar[str] = "docs/reference.md"

    @model_validator(mode="before")
    @classmethod
    def _read(cls, data: Any) -> dict[str, Any]:
        return cls._read_table(as_table(data))

    @classmethod
    def _read_table(cls, data: Mapping[Any, Any]) -> dict[str, Any]:
        """The table in canonical spelling."""
        values = {}
        for key, value in grouped(data).items():
            try:
                values[key] = cls._read_value(key, value)
            except (ValueError, BadKeyError) as problem:
                raise BadKeyError(key[:80], problem) from None
        return values

    @classmethod
    def _read_value(cls, key: str, value: Any) -> Any:
        if key not in cls.model_fields:
            raise ValueError(cls._unknown(key))
        field = cls.model_fields[key]
        for found in field.metadata:
            if isinstance(found, Setting):
                return _read_setting(found.kind, value)
        inner = typing.get_args(field.annotation)[0]
        return inner._read_table(as_table(value))

    def value(self, key: str) -> Any:
        """A key's value, or its default."""
        value = getattr(self, key)
        return declarations(type(self))[key].default if value is None else value

    @classmethod
    def _unknown(cls, key: str) -> str:
        if key == "allow":
            return "a scenario cannot give itself permission; remove it, and use --allow"
        if homes := [model.place for model in _descendants(Table) if key in get_annotations(model)]:
            homes.sort(key=_IN_A_FLOW.__eq__)
            return (
                f"does not belong in this table; move it {Table.place if Table.place in homes else homes[0]}"
            )
        remedy = nearest(key, cls.model_fields, f"{cls.manual} lists the keys")
        return f"unknown key; {remedy}"


def _read_setting(kind: Kind, value: Any) -> Any:
    try:
        return kind.parse(value)
    except ValueError:
        if isinstance(value, list) and not kind.takes_list:
            raise ValueError("takes one value; to try several, list them under [sweep]") from None
        raise


def _read_flows(model: type[Table], value: object) -> dict[str, Any]:
    """[[flow]] tables declare flows. A table of names, as from `flow.NAME.KEY`, only changes some."""
    flows: dict[str, Any] = {}
    if isinstance(value, Mapping):
        for name, table in grouped(value).items():
            if not isinstance(table, Mapping):
                raise BadKeyError(
                    name,
                    "needs a label and a key, as in flow.LABEL.enabled; [[flow]] has double brackets",
                )
            try:
                flows[name] = model._read_table(table)
            except BadKeyError as problem:
                raise BadKeyError(name, problem) from None
            if word(flows[name].get("label", name)) != name:
                raise BadKeyError(f"{name}.label", "cannot be changed; change it in the [[flow]] itself")
        return flows
    if not isinstance(value, list | tuple) or not value:
        raise ValueError(f"{shown(value)} holds no flow; write a [[flow]] table for each")
    if len(value) > MOST_FLOWS:
        raise ValueError(f"has more than the limit of {MOST_FLOWS} tables; give one several `flows`")
    for number, entry in enumerate(value, start=1):
        try:
            table = {"label": f"flow{number}"} | model._read_table(as_table(entry))
        except (ValueError, BadKeyError) as problem:
            raise BadKeyError(f"[{number}]", problem) from None
        if flows.setdefault(word(table["label"]), table) is not table:
            raise BadKeyError(f"[{number}].label", f"two flows are labelled {table['label']}; change one")
    return flows


def _descendants(model: type[Table]) -> list[type[Table]]:
    return [found for child in model.__subclasses__() for found in (child, *_descendants(child))]


def _model(owner: str) -> Any:
    """The model of the keys and the tables that may stand in `owner`."""
    fields: dict[str, Any] = {}
    places = {path: (path if key.name else f"{path}.enabled").rpartition(".") for path, key in KEYS.items()}
    for path, (table, _, name) in places.items():
        if table == owner:
            fields[name] = (Any, _field_for(KEYS[path].setting))  # its kind checks the value
    for inner in dict.fromkeys(table for table, _, _ in places.values() if table):
        outer, _, name = inner.rpartition(".")
        if (owner, inner) == ("", "flow"):
            kind = Kind("`[[flow]]` tables", functools.partial(_read_flows, _model(inner)), takes_list=True)
            fields[name] = (Any, setting("[Flows that compete](flows.md), each with its own settings", kind))
        elif outer == owner:
            fields[name] = (_model(inner) | None, None)
    title = (owner or "case").title().replace(".", "")
    model = create_model(f"{title}Table", __base__=Table, __module__=__name__, **fields)
    model.place = {"": Table.place, "flow": _IN_A_FLOW}.get(owner, f"into [{owner}]")
    globals()[model.__name__] = model  # pickle finds a class by its name
    return model


if TYPE_CHECKING:  # a class that is made at run time cannot be a base for mypy
    CaseTable = Table
else:
    CaseTable = _model("")
