"""The inventory: names for hosts, how each is reached, and the pool of host pairs."""

from __future__ import annotations

import ipaddress
import os
import re
import shlex
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from socklab.errors import InputError, near_miss
from socklab.scenario.toml_files import read_toml
from socklab.secrecy import MARKER, Secrets, take_out
from socklab.settings.kinds import word

LOCAL = "local"
MAX_HOSTS = 1024


class HostEntry(BaseModel):
    """One `[hosts.NAME]` table."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    ssh: str
    """An alias, `user@host:port`, or `local` for this machine."""
    exec: tuple[str, ...] = ()
    """A command that runs its arguments on the host. It starts where `ssh` leads."""
    address: tuple[str, ...] = ()
    """The data address, or one for each family. Default: the one that SSH reached, or the only one."""
    public_address: tuple[str, ...] = ()
    """What the other hosts connect to, or one for each family, where NAT makes that differ from `address`."""
    launcher: Literal["auto", "module", "standalone"] = "auto"
    client: Literal["auto", "paramiko", "system"] = "auto"
    agent_dir: str | None = None
    agent: Path | None = None
    """A prebuilt standalone agent, on this machine."""
    python: str | None = None
    prefix: tuple[str, ...] = ()
    """A command that wraps the agent, such as `sudo -n`."""

    @property
    def is_local(self) -> bool:
        """Whether the host is this machine itself, and not a container on it."""
        return self.ssh == LOCAL and not self.exec

    @property
    def route(self) -> str:
        """How the host is reached, for the log."""
        return f"exec {self.exec[0]}" if self.exec else f"ssh {self.ssh}"

    @property
    def secrets(self) -> Secrets:
        """Those that are typed into `exec` and `prefix`, whose errors may quote their arguments."""
        return _secrets_in((*self.exec, *self.prefix))

    @field_validator("launcher", "client", mode="before")
    @classmethod
    def _word(cls, value: object) -> object:
        return word(value) if isinstance(value, str) else value

    @field_validator("address", "public_address", mode="before")
    @classmethod
    def _addresses(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("address", "public_address")
    @classmethod
    def _plain_addresses(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_data_address(text) for text in value)

    @field_validator("prefix", "exec", mode="before")
    @classmethod
    def _words(cls, value: object) -> object:
        """No message quotes a word, since it may be a token."""
        words = shlex.split(re.sub(r"\s", " ", value)) if isinstance(value, str) else value
        if isinstance(words, dict):
            raise ValueError("is a table; write a command, or a list of its words")
        if not isinstance(words, list | tuple):
            return words
        for number, text in enumerate(map(str, words), start=1):
            if not _is_one_line(text.strip()):
                raise ValueError(
                    f"word {number} is empty or contains a control character; write it on one line"
                )
            if MARKER.search(text):
                raise ValueError(
                    "cannot have {secret:NAME}, since every user can read a command line; "
                    "let the command read the secret from its environment or from a file"
                )
        return ["env", *words] if words and re.match(r"\w+=", str(words[0])) else words

    @field_validator("ssh")
    @classmethod
    def _destination(cls, value: str) -> str:
        if value.lower() == LOCAL:
            return LOCAL
        split_destination(value)
        return value

    @field_validator("agent_dir", "python")
    @classmethod
    def _one_line(cls, value: str | None) -> object:
        if value is not None and not _is_one_line(value):
            raise ValueError(f"{value!r} is empty or contains a control character; write it on one line")
        return value


def _is_one_line(text: str) -> bool:
    return bool(text) and all(unicodedata.category(letter) != "Cc" for letter in text)


@cache
def _secrets_in(words: tuple[str, ...]) -> Secrets:
    return take_out({"command": shlex.join(words)})[1]


class Pair(NamedTuple):
    """Hosts that one test uses together."""

    sender: str
    receiver: str
    backend: str | None = None


class Inventory(BaseModel):
    """The hosts of a lab. A host name that is not listed is passed to `ssh` unchanged."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    ssh_config: Path | None = None
    hosts: dict[str, HostEntry] = {}
    pairs: tuple[Pair, ...] = ()
    """The pool over which pytest-xdist spreads tests."""
    path: Path | None = None

    def host(self, name: str) -> HostEntry:
        """The entry for an inventory name, for `local`, or for anything that `ssh` accepts."""
        for known, entry in self.hosts.items():
            if known.lower() == name.strip().lower():
                return entry
        try:
            return HostEntry(ssh=name)
        except ValidationError as error:
            raise InputError(f"host {name!r}: {_cause(error.errors()[0])}") from None

    def pair_for(self, worker: int) -> Pair:
        """The hosts of a pytest-xdist worker. Workers beyond the pool share a pair."""
        return self.pairs[worker % len(self.pairs)]


def split_destination(text: str) -> tuple[str | None, str, int | None]:
    """User, host and port of `[ssh://][user@]host[:port]`. An IPv6 address with a port is in brackets."""
    user, _, host = text.removeprefix("ssh://").rpartition("@")
    port = None
    if host.startswith("[") and "]" in host:
        host, _, rest = host[1:].partition("]")
        port = rest.removeprefix(":") if rest else None
    elif host.count(":") == 1:
        host, port = host.split(":")
    # ssh puts these names into ProxyCommand and Match exec lines, which a shell reads.
    for part in (host, user) if user else (host,):
        if not part or part[0] == "-" or not part.isprintable() or set(part) & set(" '\"`$;&<>|(){}"):
            raise ValueError(f"{text!r} is not an SSH destination; write an alias or user@host:port")
    if port is not None and not (port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536):
        raise ValueError(f"{text!r} has no valid port; write a number from 1 to 65535")
    return user or None, host, None if port is None else int(port)


def _data_address(text: str) -> str:
    text = text.removeprefix("[").removesuffix("]")
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        labels = text.removesuffix(".").split(".")
        named = all(
            0 < len(part) < 64 and part.replace("-", "").replace("_", "").isalnum() for part in labels
        )
        if named and not labels[-1].isdigit():
            return text
        raise ValueError(
            f"{text!r} is not an IP address or a host name; write one such as 10.77.0.1, with no port or mask"
        ) from None
    if address.is_unspecified or address.is_multicast:
        raise ValueError(f"{text!r} is not the address of one host; write that of its data interface")
    return str(address)


def load_inventory(source: Inventory | str | os.PathLike[str] | None) -> Inventory:
    """Reads and checks an inventory file. Without one, every name is an SSH destination."""
    if source is None:
        return Inventory()
    if isinstance(source, Inventory):
        return source
    path = Path(source).expanduser()
    try:
        return _inventory(read_toml(path), path.absolute())
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _inventory(raw: dict[str, Any], path: Path) -> Inventory:
    data = _known_keys(raw, ("ssh_config", "hosts", "pairs"), "")
    tables = data.get("hosts", {})
    if not isinstance(tables, dict):
        raise ValueError("hosts: not a table of hosts; write a [hosts.NAME] table for each")
    if len(tables) > MAX_HOSTS:
        raise ValueError(f"hosts: {len(tables)} hosts exceed the limit of {MAX_HOSTS}; split the file")
    hosts: dict[str, HostEntry] = {}
    names = {LOCAL: LOCAL}
    for written, table in tables.items():
        name = written.strip()
        if names.get(name.lower()) in hosts:
            raise ValueError(f"hosts.{name}: named twice (names ignore case); rename one")
        name = names.setdefault(name.lower(), name)
        hosts[name] = _entry(name, table, path.parent)
    config = _file(data["ssh_config"], path.parent, "ssh_config") if "ssh_config" in data else None
    if not hosts and config is None:
        raise ValueError("names no host; add a [hosts.NAME] table")
    return Inventory(ssh_config=config, hosts=hosts, pairs=_pairs(data.get("pairs", []), names), path=path)


def _entry(name: str, table: object, folder: Path) -> HostEntry:
    where = f"hosts.{name}"
    if not isinstance(table, dict):
        raise ValueError(f'{where}: not a table; write [{where}] and under it ssh = "..."')
    given = _known_keys(table, tuple(HostEntry.model_fields), f"{where}.")
    fields = {"ssh": LOCAL if "exec" in given else name} | given
    if "agent" in fields:
        fields["agent"] = _file(fields["agent"], folder, f"{where}.agent")
    try:
        entry = HostEntry.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{where}.{first['loc'][0]}: {_cause(first)}") from None
    unused = {"module": "agent", "standalone": "python"}.get(entry.launcher)
    if unused in fields:
        raise ValueError(
            f'{where}.{unused}: has no effect with launcher = "{entry.launcher}"; '
            "leave launcher out to use it"
        )
    if entry.agent and entry.python:
        raise ValueError(
            f"{where}.python: has no effect together with a prebuilt agent; "
            "leave agent out to run the module in this Python"
        )
    if "exec" in fields:
        entry = _with_exec(name, entry, folder)
    for key in ("client",) if entry.exec else ("client", "agent_dir"):
        if entry.ssh == LOCAL and key in fields:
            raise ValueError(
                f"{where}.{key}: has no effect on this machine, which needs no SSH; "
                "set ssh to the host that is meant, or remove it"
            )
    return entry


def _with_exec(name: str, entry: HostEntry, folder: Path) -> HostEntry:
    where = f"hosts.{name}.exec"
    if not entry.exec:
        raise ValueError(f'{where}: is empty; write a command such as "podman exec -i NAME"')
    if name == LOCAL:
        raise ValueError(f"{where}: the name local means this machine; give the host another name")
    program, *arguments = entry.exec
    if entry.ssh == LOCAL and "/" in program and not program.startswith("/"):
        return entry.model_copy(update={"exec": (str(_file(program, folder, where)), *arguments)})
    return entry


def _pairs(raw: object, names: dict[str, str]) -> tuple[Pair, ...]:
    def pair(item: object) -> Pair:
        if isinstance(item, list) and len(item) in (2, 3):
            item = dict(zip(Pair._fields, item, strict=False))
        roles = _known_keys(item, Pair._fields, "pairs.") if isinstance(item, dict) else {}
        if not roles.keys() >= {"sender", "receiver"}:
            raise ValueError('pairs: each needs two hosts; write [[pairs]], sender = "a" and receiver = "b"')
        for role, name in roles.items():
            if str(name).strip().lower() not in names:
                raise ValueError(f"pairs.{role}: {name!r} is not a host in this file; add [hosts.{name}]")
        return Pair(**{role: names[str(name).strip().lower()] for role, name in roles.items()})

    return tuple(map(pair, raw if isinstance(raw, list) else [raw]))


def _known_keys(table: dict[str, Any], known: tuple[str, ...], where: str) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for written, value in table.items():
        key = word(written.replace("-", " "))
        if key in result:
            raise ValueError(f"{where}{key}: given twice (keys ignore case); remove one")
        if key not in known:
            if where and key in ("pairs", "ssh_config"):
                remedy = "move it above the first [hosts.NAME] table"
            elif where and key in ("host", "hostname", "user", "port"):
                remedy = 'write ssh = "user@host:port"'
            elif near := near_miss(key, known):
                remedy = f"did you mean {near}?"
            else:
                remedy = f"the keys are {', '.join(known)}"
            raise ValueError(f"{where}{written}: unknown key; {remedy}")
        result[key] = value
    return result


def _file(value: object, folder: Path, where: str) -> Path:
    if not isinstance(value, str):
        raise ValueError(f"{where}: {value!r} is not a file name; write a path in quotes")
    path = folder / os.path.expanduser(value.strip())  # noqa: PTH111 - Path's raises for an unknown user
    if not os.path.exists(path) or path.is_dir():  # noqa: PTH110 - Path's raises for an overlong name
        raise ValueError(f"{where}: there is no file {path}; paths are relative to the inventory")
    return path


def _cause(error: Any) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "literal_error":
        return f"{error['input']!r} is unknown; write {error['ctx']['expected']}"
    return f"{error['input']!r} is not text; write it in quotes"
