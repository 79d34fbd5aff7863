"""Starts the endpoints, and runs trials alone or in turns."""

from socklab.trial.interleaved import Member, run_interleaved
from socklab.trial.placement import Placement, check_placement
from socklab.trial.single import begin_result, exchange, run_trial
from socklab.trial.turns import Controls

__all__ = [
    "Controls",
    "Member",
    "Placement",
    "begin_result",
    "check_placement",
    "exchange",
    "run_interleaved",
    "run_trial",
]
