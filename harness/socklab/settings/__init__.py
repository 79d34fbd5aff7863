"""The settings of a role: how each is declared, what it accepts, and its typed value in a trial."""

from socklab.settings.agents import ROLES, Settings

__all__ = ["ROLES", "Settings"]
