"""The errors that socklab raises on purpose. Each message names its cause and its remedy."""

from collections.abc import Iterable


def near_miss(text: str, known: Iterable[str]) -> str | None:
    """The known name that `text` is probably a misspelling of, if there is one."""
    import difflib  # not at load: the pytest plugin imports this module in every test session

    names = list(known)
    # Two swapped letters are a third of a short word, which difflib takes for a great distance.
    swapped = [name for name in names if sorted(name) == sorted(text)]
    return next(iter(difflib.get_close_matches(text[:64], names, n=1, cutoff=0.75) or swapped), None)


class Error(Exception):
    """Base of every socklab error."""


class InputError(Error):
    """Bad usage or input, found before anything runs."""


class BadKeyError(InputError):
    """A mistake under one key. Each enclosing table adds its name to the path on the way out."""

    def __init__(self, key: str, cause: object) -> None:
        if isinstance(cause, BadKeyError):
            key, cause = f"{key}.{cause.key}".replace(".[", "["), cause.cause
        super().__init__(key, str(cause))
        self.key: str = key
        self.cause: str = str(cause)

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}"


class HostError(Error):
    """A host could not be reached, or its agent stopped answering."""


class StoreError(Error):
    """A run could not be written, or a stored one cannot be read."""


class BudgetError(Error, AssertionError):
    """A run did not meet what was required of it. Test runners see a failed assertion."""
