"""Starts the endpoints, runs trials alone or in turns, and builds their result rows."""

from socklab.trial.interleaved import Member, run_interleaved
from socklab.trial.placement import Placement, check_placement
from socklab.trial.row import add_findings
from socklab.trial.single import exchange, run_trial
from socklab.trial.turns import Controls

__all__ = [
    "Controls",
    "Member",
    "Placement",
    "add_findings",
    "check_placement",
    "exchange",
    "run_interleaved",
    "run_trial",
]
