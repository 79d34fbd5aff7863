"""What to measure: settings, scenario files, and their expansion into cases."""

from socklab.scenario.case import Case
from socklab.scenario.model import Scenario

__all__ = ["Case", "Scenario"]
