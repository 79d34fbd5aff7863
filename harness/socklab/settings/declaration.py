"""What a setting's declaration holds."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
    needs: tuple[Need, ...] = dataclasses.field(kw_only=True)
    """The permissions that a value needs. It has no default, so that no key can be added without saying."""


def setting(*arguments: Any, **keywords: Any) -> Any:
    """A field that is declared as `Setting(...)`. Its name is the key, followed by the suffix of its kind."""
    return dataclasses.field(metadata={"setting": Setting(*arguments, **keywords)})


def declared(section: Any) -> dict[str, Setting]:
    """The declarations of a dataclass, by their keys in a scenario."""
    found = {field.name: field.metadata.get("setting") for field in dataclasses.fields(section)}
    return {name.removesuffix(each.kind.suffix): each for name, each in found.items() if each}
