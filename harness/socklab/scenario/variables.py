"""Puts the values of variables and secrets into commands and text."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping

from socklab.errors import near_miss
from socklab.secrecy import Secrets
from socklab.settings.host_and_link import SUPPLIED_VARIABLES, Value, spelled

_PLACE = r"(?<!\$)\{(?P<name>(?:secret:)?\w+)\}"
"""`${name}` is the shell's own variable."""
_SHELL_PART = re.compile(rf"""{_PLACE}|\$\(|.""", re.DOTALL)
_PLAIN = re.compile(r"[\w./:@%+,-]+", re.ASCII)


def names_in(*values: object) -> set[str]:
    return {name for each in values if isinstance(each, str) for name in re.findall(_PLACE, each)}


def with_secrets(
    values: Mapping[str, Value], secrets: Secrets, escape: Callable[[str], str] = str
) -> Mapping[str, Value]:
    """The variables for what is really sent or run. A variable's own value may have secrets too."""
    supplied = {name: escape(value) for name, value in secrets.variables.items()}
    return supplied | {
        name: fill_text(secrets.restore(spelled(each)), supplied) for name, each in values.items()
    }


def with_supplied(own: Mapping[str, Value], supplied: Mapping[str, str]) -> dict[str, Value]:
    """A role's variables, and those that are `supplied` on its host. The former may name the latter."""
    filled = {name: fill_text(each, supplied) for name, each in own.items() if isinstance(each, str)}
    return {**supplied, **own, **filled}


def check_filled_length(texts: Iterable[object], values: Mapping[str, Value], limit: int) -> None:
    """Raises ValueError if the variables would take the texts beyond the limit. It fills in none of them."""
    lengths = {name: len(spelled(value)) - len(name) - 2 for name, value in values.items()}
    written = [text for text in texts if isinstance(text, str)]
    added = sum(lengths.get(name, 0) for text in written for name in re.findall(_PLACE, text))
    if added > 0 and (length := added + sum(map(len, written))) > limit:
        raise ValueError(f"has {length:,} characters once its variables are filled in; use at most {limit:,}")


def why_unnamed(name: str, unfilled: set[str]) -> tuple[str, str]:
    """The cause and the remedy for a variable that nothing names. `unfilled` names have no variable."""
    why = f"no command, env, preload or request that it reaches has {{{name}}}"
    if close := near_miss(name, sorted(unfilled.difference(SUPPLIED_VARIABLES))):
        return f"{why}, but one has {{{close}}}", f"Did you mean '{close}'? Use one spelling in both places."
    return why, f"Write {{{name}}} where its value belongs, or set it only in the cases that use it."


def fill_text(text: str, values: Mapping[str, Value]) -> str:
    """For text that no shell reads. Braces that name no variable stay as written."""
    return re.sub(_PLACE, lambda found: spelled(values.get(found["name"], found[0])), text)


def fill_command(command: str, values: Mapping[str, Value]) -> str:
    """Each value arrives as one word, even where the command has put quotes around its name.

    A value that the shell could misread is assigned to a shell variable first. The shell then never parses
    it, however the command is quoted.
    """
    assignments: dict[str, str] = {}
    parts: list[str] = []
    opened: list[str] = []
    escaped = comment = False
    for found in _SHELL_PART.finditer(command):
        part, name, inside = found[0], found["name"], opened[-1] if opened else ""
        if escaped:
            escaped = False
        elif comment or (part == "#" and inside not in ("'", '"') and (not parts or parts[-1].isspace())):
            comment = part != "\n"
        elif name in values:
            part = spelled(values[name])
            if not _PLAIN.fullmatch(part):
                variable = f"socklab_{name.replace('secret:', '0')}"  # no variable's name starts with a digit
                assignments[name] = f"{variable}={shlex.quote(part)}; "
                use = f"${{{variable}}}"
                part = {"'": f"'\"{use}\"'", '"': use}.get(inside, f'"{use}"')
        elif part == {"$(": ")", "(": ")"}.get(inside, inside):
            opened.pop()
        elif inside != "'":
            escaped = part == "\\"
            if part in ("$(", "`") or (part in ("'", '"', "(") and inside != '"'):
                opened.append(part)
        parts.append(part)
    return "".join([*assignments.values(), *parts])


def real_text(text: str, values: Mapping[str, Value], secrets: Secrets) -> str:
    """As `fill_text`, with the secrets put back. The result goes to a host, and nowhere else."""
    return fill_text(secrets.restore(text), with_secrets(values, secrets))


def real_command(command: str, values: Mapping[str, Value], secrets: Secrets) -> str:
    """As `fill_command`, with the secrets put back. The result must not stand on a command line."""
    return fill_command(secrets.restore(command), with_secrets(values, secrets))
