"""Puts a test's own function in the place of each trial of a run."""

import random

from socklab.runner import batches
from socklab.slices import policy
from socklab.trial import Member, run_trials


def real_trial(case, placement, repetition):
    """Runs it unbroken, and returns the builder of its result."""
    member = Member(case, placement, repetition)
    list(run_trials([member], random.Random(), None))
    return member.result


def replace_trials(patch, trial):
    """`trial` takes and returns what `real_trial` does. `patch` is a MonkeyPatch."""

    def run_each(members, shuffler, controls):
        for member in members:
            member.result = trial(member.case, member.placement, member.repetition)
            yield [member]

    patch.setattr(batches, "run_trials", run_each)
    patch.setattr(policy, "may_be_sliced", lambda case: False)
