"""Keeps secrets out of everything that socklab stores or shows.

`take_out` replaces each secret that was typed into a scenario by a numbered marker, such as `{secret:1}`.
From there on, cases, ids, rows and messages have only markers. `Secrets` puts the values back where a
request, a command or an environment leaves for a host, and removes them from the text that comes back.
"""

from socklab.secrecy.hiding import errors_without_secrets, hide_in_line, take_out
from socklab.secrecy.markers import MARKER, PASSWORD, without_names
from socklab.secrecy.values import Secrets

__all__ = [
    "MARKER",
    "PASSWORD",
    "Secrets",
    "errors_without_secrets",
    "hide_in_line",
    "take_out",
    "without_names",
]
