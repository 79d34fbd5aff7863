"""The settings of a role: how each is declared, what it accepts, and its typed value in a trial."""

from socklab.results.metrics import ROLES
from socklab.settings.agents import Settings

__all__ = ["ROLES", "Settings"]
