"""What stands in the place of a secret."""

import re

MARKER = re.compile(r"(?<!\$)\{secret:(\w+)\}")
"""It has the name of an environment variable, or the number of a secret that was typed in."""
PASSWORD = "password"
"""The variable that has a new random value in each trial."""
REMOVED = "{secret}"
"""Stands in captured text."""


def marker(name: str) -> str:
    return f"{{secret:{name}}}"


def without_names(text: str) -> str:
    """The text as it is whichever secrets it has, and wherever they come from."""
    return MARKER.sub(REMOVED, text)
