"""A short wait for a command's last words or its status is not used up while the controller stands still."""

import time

from socklab.hosts.access.process import happens_within


def test_a_standstill_costs_one_step_of_a_wait():
    answers = iter([False, False, True])

    def stands_still(_):
        time.sleep(0.2)
        return next(answers)

    assert happens_within(0.15, stands_still)


def test_a_wait_for_what_never_happens_takes_the_time_that_it_was_given():
    steps = []
    assert not happens_within(2, steps.append)
    assert round(sum(steps), 6) == 2
