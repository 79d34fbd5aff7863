"""Every workload that can be sliced, on every engine, transport and way of waiting."""

import numpy as np
import pytest

from lab.taps import counts, went_well
from lab.trials import run_in_turns
from socklab.hosts import open_hosts
from socklab.slices.policy import may_be_sliced
from socklab.trial import Placement, conformance

with open_hosts(["local"]) as _hosts:
    CELLS = [
        case
        for case in conformance.cases(_hosts["local"].capabilities, largest=1021)
        if may_be_sliced(case) and (case.workload != "pingpong" or case.value("size") == 16)
    ]


def check_counts(done, count):
    assert went_well(done.row, "rate_missed", "slice_too_short"), done.row["reason"]
    assert counts(done.row, "sent", "received", "duplicates", "strays") == (count, count, 0, 0)
    assert done.roles[1]["answered"] == done.histograms["rtt"].count == done.series["messages"].sum() == count
    for flow in np.unique(done.samples["flow"]):
        sequences = done.samples["sequence"][done.samples["flow"] == flow]
        assert sorted(sequences) == list(range(len(sequences)))


@pytest.mark.parametrize("case", CELLS, ids=lambda case: case.name.replace(" ", "-"))
def test_each_message_is_counted_once(case, local, roomy):
    """The work makes the trial outlast several slices on any machine."""
    sliced = case.replace(slice="1ms", count=60, **{} if case.value("rate") else {"work": "100us"})
    if case.value("transport") == "udp":  # an open loop goes on while its receiver stands still
        sliced = sliced.replace(recv_buffer=roomy)
    (done,) = run_in_turns([sliced], Placement([local], [local]))
    check_counts(done, 60)
    # An open loop that a busy machine holds up is never without a queue, and so never pauses.
    assert done.row["slices"] > 1 or case.value("rate")


@pytest.mark.parametrize("transport", ["tcp", "udp"])
@pytest.mark.parametrize("wait", ["block", "hybrid"])
def test_several_threads_at_each_end(transport, wait, in_turns):
    shape = {"workload": "rpc", "transport": transport, "wait": wait, "threads": 3, "flows": 7}
    shape |= {"timeout": "20s"} if transport == "udp" else {}
    by_count, by_time = in_turns({"count": 3001}, {"duration": "50ms"}, **shape, verify=True)
    check_counts(by_count, 3001)
    check_counts(by_time, by_time.row["sent"])
    assert by_count.row["slices"] > 1


def test_a_reply_that_takes_many_sends_leaves_before_a_spinning_receiver_rests(in_turns):
    (done,) = in_turns(wait="spin", response_size="4 MiB", send_buffer="64 KiB", count=5, slice="1ms")
    check_counts(done, 5)


def test_a_backend_counts_only_the_calls_of_measured_pages(in_turns):
    (done,) = in_turns(workload="tiered", backend={"calls": 3, "wait": "hybrid"}, count=1000)
    check_counts(done, 1000)
    assert done.row["backend_received"] == done.roles[2]["answered"] == 3000
    assert done.row["slices"] > 1
