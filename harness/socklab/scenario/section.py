"""A section is a group of keys that stand in the same places, and resolve to one typed value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from socklab.secrecy import Secrets
from socklab.settings.declaration import Setting, declared
from socklab.settings.host_and_link import HostSettings
from socklab.settings.programs import ProxySettings, ServerSettings
from socklab.settings.scopes import View

Given = Mapping[str, Any]
"""Dotted keys with canonical values."""

Values = TypeVar("Values")


@dataclass(eq=False)
class Section:
    title: str
    about: str
    """What the reference says under the title."""
    settings: Mapping[str, Setting]
    owners: tuple[str, ...]
    """The tables in which its keys may stand. "" is the top level."""


class RestOfCase(Protocol):
    """What a table may ask about its case.

    `OptionalTable.build` can use only `given`, `has_client` and `host_settings`.
    """

    @property
    def given(self) -> Given: ...
    @property
    def secrets(self) -> Secrets: ...
    @property
    def roles(self) -> tuple[str, ...]: ...
    @property
    def host_roles(self) -> tuple[str, ...]: ...
    @property
    def server(self) -> ServerSettings | None: ...
    @property
    def proxy(self) -> ProxySettings | None: ...
    @property
    def has_client(self) -> bool: ...
    def view(self, role: str | None = None) -> View: ...
    def host_settings(self, role: str) -> HostSettings: ...


class OptionalTable(Section, Generic[Values]):
    """A table such as [link], which is on once one of its keys is given, unless `NAME = false` says not.

    To add one, declare its keys in a dataclass, and list it in `keys.OPTIONAL_TABLES`. Reading, sweeping,
    warnings, columns, the id, permissions and the reference follow from that, and `case.table(...)` gives its
    values. Override only what is particular to it.
    """

    stores_defaults = False
    """Whether the keys that were not given get a column too."""
    keeps_idle_keys = False
    """Whether a key keeps its value, and so its place in the id, where it cannot act."""
    suits_patterns = False
    """Whether it can act on each of many edges at once."""

    def __init__(self, name: str, values: type[Values], about: str = "") -> None:
        super().__init__(f"`[{name}]`", about, declared(values), (name,))
        self.name = name
        self.values = values

    def build(self, fields: dict[str, Any], case: RestOfCase) -> Values:
        """Raises BadKeyError for values that contradict each other."""
        return self.values(**fields)

    def check(self, values: Values, case: RestOfCase) -> None:
        """Raises BadKeyError if it cannot be used with the rest of the case."""

    def roles_left(self, values: Values, key: str, roles: list[str]) -> list[str]:
        """For a program that takes an agent's place: those of the roles on which that key still acts."""
        return roles

    def field_of(self, values: Values, key: str) -> Any:
        """The typed value of one of its keys."""
        return getattr(values, self.settings[key].field(key))

    def further_columns(self, values: Values) -> dict[str, Any]:
        """What a row stores of it besides its keys."""
        return {}

    def described(self, values: Values) -> str:
        """Completes "it does not act on", for a key that `roles_left` leaves no role."""
        return f"the {self.name}"
