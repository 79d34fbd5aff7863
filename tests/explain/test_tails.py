"""The account of the slowest messages, from stored runs in which the times of another process are known."""

import numpy as np
import pytest

import socklab
from known_runs import stored, trial
from socklab.results.metrics import STAGES

MS = 1_000_000
PERIODIC = np.arange(130, 20_000, 700) * MS


def disturbed(
    out, begins_ns, cases=("a",), slice_ms=1000, pieces=((0, 20 * MS),), stalls=True, kept=1, worse_ms=0
):
    """Trials of 1 s with a message each millisecond. The cases take turns, and rounds are 170 ms apart."""
    trials, slice_ns = [], slice_ms * MS
    for repetition in range(5):
        for place, case in enumerate(cases):
            holds, rtt_ns = [], np.full(1000, 20_000)
            for wall_ns, length_ns in ((b + offset, n) for b in begins_ns for offset, n in pieces):
                turn, within_ns = divmod(wall_ns - repetition * (len(cases) * 1000 + 170) * MS, slice_ns)
                begin_ns = turn // len(cases) * slice_ns + within_ns
                if turn % len(cases) == place and 0 <= begin_ns < 1000 * MS:
                    times = {"begin_ns": begin_ns, "length_ns": length_ns, "wall_ns": wall_ns}
                    holds.append({"role": "receiver", "process": "backup"} | times)
                    rtt_ns[begin_ns // MS] += length_ns * stalls
            rtt_ns[:10] += MS * (not stalls)
            rtt_ns[-1] += worse_ms * MS
            one = trial(case, repetition, rtt_ns, profile=True, timestamps=True, elapsed_ns=1000 * MS)
            one.samples |= {f"stage_{stage}_ns": np.zeros(1000) for stage in STAGES}
            one.samples |= {"time_ns": np.arange(1000) * MS, "stage_receiver_rx_ns": rtt_ns}
            one.samples = {name: values[: int(1000 * kept)] for name, values in one.samples.items()}
            one.intruders = holds
            trials.append(one)
    return socklab.Run(stored(out, trials))


def processes(run):
    return [process for tail in run.explain().to_json()["tails"] for process in tail["processes"]]


def test_a_lone_case_gets_its_stage_and_the_process_with_its_length_and_period(tmp_path):
    run = disturbed(tmp_path, PERIODIC)
    text = " ".join(repr(run.explain("a")).split())
    assert "100% of that was in the stage receiver rx" in text
    assert "The process backup took the receiver's CPU for 20 ms, every 700 ms. That is 99% of" in text


def test_cases_that_take_turns_see_the_period_together(tmp_path):
    found = processes(disturbed(tmp_path, PERIODIC, cases="abc", slice_ms=8))
    assert len(found) > 1
    assert {(each["length_ns"], each["period_ns"]) for each in found} == {(20 * MS, 700 * MS)}


def test_a_burst_that_the_scheduler_cuts_up_is_one_burst(tmp_path):
    (found,) = processes(disturbed(tmp_path, PERIODIC, pieces=[(n * 8 * MS, 4 * MS) for n in range(3)]))
    assert (found["length_ns"], found["period_ns"]) == (20 * MS, 700 * MS)


def test_a_process_that_never_rests_is_not_given_the_period_of_the_trials(tmp_path):
    (found,) = processes(disturbed(tmp_path, np.arange(0, 6000, 8) * MS, pieces=[(0, 4 * MS)]))
    assert (found["length_ns"], found["period_ns"]) == (4 * MS, pytest.approx(8 * MS))


def test_a_process_that_comes_at_random_has_no_period(tmp_path):
    begins_ns = np.cumsum(np.random.default_rng(1).integers(50, 700, 30)) * MS
    (found,) = processes(disturbed(tmp_path, begins_ns))
    assert found["period_ns"] is None
    assert " times in 5 s, for 20 ms on average and 20 ms at most." in found["text"]


def test_a_process_that_held_up_no_slow_message_is_not_named(tmp_path):
    assert processes(disturbed(tmp_path, PERIODIC, stalls=False)) == []


def test_a_process_is_named_beside_a_worse_cause(tmp_path):
    (found,) = processes(disturbed(tmp_path, PERIODIC, worse_ms=500))
    assert found["share"] < 0.1


def test_a_process_is_named_although_the_messages_that_it_held_up_were_not_kept(tmp_path):
    (found,) = processes(disturbed(tmp_path, PERIODIC, kept=0))
    assert (found["period_ns"], found["share"]) == (700 * MS, None)
