"""The options that several commands have."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

#: Whoever opens the file says what is wrong with it, and click does not.
PATH = click.Path(readable=False)


def inventory(command: F) -> F:
    text = "Read the inventory of hosts from FILE."
    return click.option("--hosts", metavar="FILE", type=PATH, help=text)(command)


def repeatable(*names: str, metavar: str, help: str, **more: Any) -> Callable[[F], F]:
    return click.option(*names, metavar=metavar, multiple=True, help=f"{help} Can be repeated.", **more)


def tags(command: F) -> F:
    text = "Store a tag, such as a commit, with each run."
    return repeatable("--tag", "tags", metavar="KEY=VALUE", help=text)(command)


def allow(command: F) -> F:
    text = "Let the scenario change the hosts' `settings`, or run `commands` on them."
    return repeatable("--allow", metavar="WHAT", help=text)(command)


def out(help: str) -> Callable[[F], F]:
    return click.option("--out", metavar="DIR", type=PATH, default="results", show_default=True, help=help)


def as_json(help: str) -> Callable[[F], F]:
    return click.option("--json", "as_json", is_flag=True, help=help)
