"""Places the endpoints of a trial, and takes it through its states, alone or in turns with others."""

from socklab.trial.placement import Placement, check_placement
from socklab.trial.turns import Member, exchange, run_trial, run_trials

__all__ = ["Member", "Placement", "check_placement", "exchange", "run_trial", "run_trials"]
