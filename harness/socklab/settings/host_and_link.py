"""The settings that act on a host, and not on an agent."""

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from socklab.settings import kinds, quantities
from socklab.settings.declaration import setting
from socklab.settings.kinds import Kind, word
from socklab.settings.namespace_sysctls import is_per_namespace
from socklab.settings.needs import NOTHING, RUNS, SETS_VARIABLE, Need
from socklab.settings.quantities import shown
from socklab.settings.scopes import Scope

Value = bool | int | float | str

SUPPLIED_VARIABLES = ("address", "port", "interface", "target_address", "target_port")
MOST_NAMES = 200
LONGEST_VALUE = 4096
LONGEST_COMMAND = 16384

_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
_TC_WORDS = (
    "dev",
    "root",
    "handle",
    "parent",
    "ingress",
    "clsact",
    "estimator",
    "stab",
    "tc",
    "qdisc",
    "help",
)


def canonical_name(table: str, written: str) -> str:
    """A name in a table of names. As with sysctl(8), a sysctl may be written with dots or slashes."""
    name = ".".join(part.strip().strip("\"'") for part in written.split("."))
    if table == "sysctl" and re.match(r"[^.]*/", name):
        return name.removeprefix("/proc/sys/").translate(str.maketrans("./", "/."))
    return word(name) if table == "offload" else name


def sysctl_path(name: str) -> str:
    return "/proc/sys/" + name.translate(str.maketrans("./", "/."))


def spelled(value: Value) -> str:
    """A value as a command, the environment or the kernel gets it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def raw_text(value: object, longest: int) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{shown(value)} is not text; write it in quotes")
    if len(value) > longest or re.search("[\0\ud800-\udfff]", value):
        raise ValueError(
            f"{shown(value)} cannot be passed on; use at most {longest:,} characters, and no NUL"
        )
    return value


def free_value(value: Any) -> Value:
    """Text that spells a number or a truth value is that value, so `--set` and a file give the same case."""
    value = value.item() if hasattr(value, "dtype") else value
    if isinstance(value, os.PathLike | int | float):
        value = spelled(value) if isinstance(value, int | float) else str(value)
    text = raw_text(value, LONGEST_VALUE)
    if re.fullmatch(r"true|false|-?(0|[1-9]\d{0,14})(\.\d{1,15})?", text, re.ASCII):
        parsed: Value = json.loads(text)
        return parsed if spelled(parsed) == text else text
    return text


def _sysctl_value(value: object) -> Value:
    text = " ".join(spelled(free_value(value)).split())
    return free_value({"true": "1", "false": "0"}.get(text, text))


def _check_sysctl(name: str) -> None:
    parts = sysctl_path(name).split("/")[3:]
    if len(parts) < 2 or not all(re.fullmatch(r"[\w{}-][\w.{}@:-]{0,63}", part, re.ASCII) for part in parts):
        raise ValueError(f"{shown(name)} is not the name of a sysctl; write one such as net.ipv4.tcp_rmem")


def _check_identifier(name: str) -> None:
    if not re.fullmatch(_IDENTIFIER, name):
        raise ValueError(f"{shown(name)} is not a valid name; use letters, digits and underscores")


def _check_variable(name: str) -> None:
    _check_identifier(name)
    if name in SUPPLIED_VARIABLES:
        raise ValueError(f"socklab itself supplies {{{name}}}; choose another name")


def named_table(table: str, accepts: str, check: Callable[[str], None], read: Callable[[Any], Value]) -> Kind:
    def entries(value: Mapping[Any, Any], prefix: str) -> list[tuple[str, Any]]:
        found = []
        for key, each in value.items():
            found += (
                entries(each, f"{prefix}{key}.") if isinstance(each, Mapping) else [(f"{prefix}{key}", each)]
            )
        return found

    def parse(value: object) -> dict[str, Value]:
        if not isinstance(value, Mapping):
            raise ValueError(f"{shown(value)} is not a table; write {table}.NAME = VALUE")
        values: dict[str, Value] = {}
        for written, each in entries(value, ""):
            check(name := canonical_name(table, written))
            if name in values:
                raise ValueError(f"{name} is given twice, in different spellings; keep one")
            if isinstance(each, list):
                raise ValueError(f"{name} takes one value; to try several, list them under [sweep]")
            try:
                values |= {} if each is None else {name: read(each)}
            except ValueError as problem:
                raise ValueError(f"{name}: {problem}") from None
            if len(values) > MOST_NAMES:
                raise ValueError(f"has more than the limit of {MOST_NAMES} names; use fewer")
        return values

    return Kind(accepts, parse, unset=dict, named=True)


def is_off(value: object) -> bool:
    return value is False or (isinstance(value, str) and word(value) in ("", "false"))


def _command(value: object) -> bool | str:
    if value is False or (isinstance(value, str) and not value.strip()):
        return False
    command = raw_text(value, LONGEST_COMMAND).replace("\r\n", "\n").strip()
    if odd := re.search(r"[^\S \t\n]", command):
        raise ValueError(
            f"has the unusual space U+{ord(odd[0]):04X}, at which the shell does not split words; "
            "replace it by an ordinary space, or pass the text in vars"
        )
    return command


def _qdisc(value: object) -> bool | str:
    if is_off(value):
        return False
    words = shlex.split(kinds.text(1024).parse(value))
    words = words[1:] if words[:1] == ["root"] else words
    if not words or not re.fullmatch(r"[a-z][a-z0-9_]*", words[0].lower()) or words[0].lower() in _TC_WORDS:
        raise ValueError(f'{shown(value)} does not begin with the name of a qdisc; write one such as "fq"')
    return shlex.join([words[0].lower(), *words[1:]])


COMMAND = Kind("a line for `sh`, or `false` for none", _command, lambda value: value or None)

_SYSCTLS_THAT_RUN_PROGRAMS = (
    *("kernel.core_pattern", "kernel.modprobe", "kernel.hotplug", "kernel.poweroff_cmd"),
    *("kernel.usermodehelper", "fs.binfmt_misc"),
)
_CHANGES_HOST = (
    Need("settings", "set {key} = {value}", lambda use: not use.in_link or is_machine_wide(use.key)),
)
_SETS_SYSCTL = (
    *_CHANGES_HOST,
    Need(
        "commands",
        "set {key} = {value}, which makes the kernel run a program",
        lambda use: use.key.removeprefix("sysctl.").startswith(_SYSCTLS_THAT_RUN_PROGRAMS),
    ),
)


@dataclass(kw_only=True)
class HostSettings:
    """What one role asks of its host."""

    sysctl: dict[str, Value] = setting(
        "Kernel settings, by name",
        named_table("sysctl", "a table of values", _check_sysctl, _sysctl_value),
        needs=_SETS_SYSCTL,
    )
    mtu: int | None = setting("The MTU of the data interface", kinds.count(68, 65536), needs=_CHANGES_HOST)
    qdisc: str | None = setting(
        "The root qdisc of the data interface, as `tc` takes it",
        Kind("a name and its options, or `false` to keep the host's", _qdisc, lambda value: value or None),
        needs=_CHANGES_HOST,
    )
    offload: dict[str, Value] = setting(
        "Offloads of the data interface, by their names in `ethtool -K`",
        named_table("offload", "a table of `true` and `false`", _check_identifier, quantities.parse_truth),
        needs=_CHANGES_HOST,
    )
    setup: str | None = setting(
        "A command that runs before each trial", COMMAND, filled="command", needs=RUNS
    )
    teardown: str | None = setting(
        "A command that runs after each trial, whatever happened", COMMAND, filled="command", needs=RUNS
    )
    command_timeout_ns: int = setting(
        "The deadline of `setup` and of `teardown`",
        kinds.time("1ms", "24h"),
        "60s",
        Scope("with setup or teardown", lambda view: (view["setup"], view["teardown"]) != (None, None)),
        shapes=False,
        needs=NOTHING,
    )
    vars: dict[str, Value] = setting(
        "Values for `{name}` in commands, `preload` and `env`",
        named_table("vars", "a table of values", _check_variable, free_value),
        needs=NOTHING,
    )
    env: dict[str, Value] = setting(
        "Environment variables of the agents and the commands",
        named_table("env", "a table of values", _check_identifier, free_value),
        filled="command",
        needs=SETS_VARIABLE,
    )

    @property
    def changes(self) -> dict[str, Value]:
        """What socklab itself sets on the host, by the keys of a scenario."""
        found: dict[str, Value | None] = {f"sysctl.{name}": value for name, value in self.sysctl.items()}
        found |= {"mtu": self.mtu, "qdisc": self.qdisc}
        found |= {f"offload.{name}": value for name, value in self.offload.items()}
        return {key: value for key, value in found.items() if value is not None}


def is_machine_wide(key: str) -> bool:
    """Whether a key of `HostSettings.changes` may reach beyond a network namespace."""
    return key.startswith("sysctl.") and not is_per_namespace(key.removeprefix("sysctl."))
