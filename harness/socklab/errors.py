"""The errors that socklab raises on purpose. Each message names its cause and its remedy."""


class Error(Exception):
    """Base of every socklab error."""


class InputError(Error):
    """Bad usage or input, found before anything runs."""


class HostError(Error):
    """A host could not be reached, or its agent stopped answering."""


class StoreError(Error):
    """A run could not be written, or a stored one cannot be read."""


class BudgetError(Error, AssertionError):
    """A run did not meet what was required of it. Test runners see a failed assertion."""
