"""What a setting's declaration holds."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from socklab.settings.kinds import Kind
from socklab.settings.needs import Need
from socklab.settings.scopes import EVERYWHERE, Scope, View


@dataclass(frozen=True)
class Derived:
    """A default that follows from other settings."""

    text: str
    value: Callable[[View], Any]


@dataclass(frozen=True)
class Setting:
    description: str
    kind: Kind
    default: Any = None
    scope: Scope = EVERYWHERE
    shapes: bool = True
    """Whether it shapes the traffic, and so belongs in `case_id`."""
    by_workload: bool = False
    """Whether it acts only in the workloads that list it among their `settings`."""
    also: Scope | None = None
    """Where it acts even in a workload that does not list it."""
    instead_of: str = ""
    """The key of the same table that answers the same question. Setting one of the two unsets the other."""
    filled: Literal["command", "request"] | None = None
    """Whether the `vars` of its role are put into it, and as which kind of text it is then limited."""
    role: str = "sender"
    """For a key of an optional table: the role that runs or sends it."""
    needs: tuple[Need, ...] = dataclasses.field(kw_only=True)
    """The permissions that a value needs. It has no default, so that no key can be added without saying."""

    def field(self, key: str) -> str:
        """The name of its typed value, which ends in the unit."""
        return key + self.kind.suffix

    def resolve(self, value: Any) -> Any:
        """The typed value of a canonical one."""
        return self.kind.unset() if value is None else self.kind.resolve(value)


class Compound(ABC):
    """A typed value that is more than JSON data."""

    @abstractmethod
    def parts(self, key: str) -> list[tuple[str, Any]]:
        """What it holds, as `entries` gives it."""

    @abstractmethod
    def shape(self) -> Any:
        """What stands for it in the `case_id`."""


def setting(*arguments: Any, **keywords: Any) -> Any:
    """A field that is declared as `Setting(...)`. Its name is the key, followed by the suffix of its kind."""
    return dataclasses.field(metadata={"setting": Setting(*arguments, **keywords)})


def declared(section: Any) -> dict[str, Setting]:
    """The declarations of a dataclass, by their keys in a scenario."""
    found = {field.name: field.metadata.get("setting") for field in dataclasses.fields(section)}
    return {name.removesuffix(each.kind.suffix): each for name, each in found.items() if each}


def entries(key: str, value: Any) -> list[tuple[str, Any]]:
    """What a typed value holds. An entry of a table of names gets a key such as `env.HOME`."""
    if isinstance(value, Mapping):
        return [(f"{key}.{name}", each) for name, each in value.items()]
    if isinstance(value, Compound):
        return value.parts(key)
    if isinstance(value, list | tuple):
        return [part for each in value for part in entries(key, each)]
    return [(key, value)] if value else []
