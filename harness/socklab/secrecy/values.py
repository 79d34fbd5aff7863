"""The values of a scenario's secrets."""

import os
import secrets
from collections.abc import Iterable, Mapping
from functools import cached_property

from socklab.secrecy.finding import secrets_of_environment
from socklab.secrecy.markers import MARKER, PASSWORD
from socklab.secrecy.private_keys import without_keys
from socklab.secrecy.scrubbing import Scrubber

SEEN: set[str] = set()
"""Every secret that a scenario of this process has had. A test's traceback can quote any of them."""


class Secrets:
    """Its `repr` has none of them."""

    def __init__(
        self, typed: Mapping[str, str] | None = None, names: Iterable[str] = (), *, password: bool = False
    ) -> None:
        """`typed` has values by their numbers, and `names` are those of environment variables."""
        self.typed = dict(typed or {})
        self._named = {name: os.environ[name] for name in names if os.environ.get(name)}
        self._password = {PASSWORD: secrets.token_hex(16)} if password else {}
        SEEN.update(self.typed.values(), self._named.values())

    def __bool__(self) -> bool:
        return bool(self.typed or self._named or self._password)

    def __contains__(self, name: str) -> bool:
        """Whether the marker with this name or number has a value."""
        return name in self.typed or name in self._named

    def for_trial(self) -> "Secrets":
        """With a new `{password}`, if the scenario has one."""
        if not self._password:
            return self
        fresh = Secrets(self.typed, password=True)
        fresh._named = self._named
        return fresh

    @property
    def variables(self) -> dict[str, str]:
        """`{secret:NAME}` and `{password}` are filled in like variables, so each stays within its word."""
        return {f"secret:{name}": value for name, value in self._named.items()} | self._password

    def restore(self, text: str) -> str:
        """The text as it was typed."""
        return MARKER.sub(lambda found: self.typed.get(found[1], found[0]), text) if self.typed else text

    @cached_property
    def scrub(self) -> Scrubber:
        """Removes them from captured text. Call it before that text is shortened."""
        return Scrubber([*self.typed.values(), *self.variables.values()])

    def scrub_output(self, text: str) -> str:
        """For what a user's command has printed. It can also know private keys, and what it has inherited.

        A command on this machine has the controller's variables without naming them, and `make`, `curl -v`
        and many a crash print their values.
        """
        return self._inherited(self.scrub(without_keys(text)))

    @cached_property
    def _inherited(self) -> Scrubber:
        return Scrubber(secrets_of_environment(os.environ))
