"""A delay that is planted in one place shows in that stage, and in no other."""

import contextlib
import os
import signal
import subprocess
import time

import pytest

from lab import tool
from socklab.results.metrics import STAGES

COLUMNS = [f"stage_{stage}_ns" for stage in STAGES]
STOP_NS = 400e6
both = pytest.mark.parametrize("transport", ["udp", "tcp"])
# A message of 1000 B leaves every 42 ms.
SLOW = {"rate": "200kbit", "burst": "1600", "latency": "2s"}


def assert_only_in(samples, column, delay_ns, at_least):
    """Load can add to any stage of some messages. A stage that took the delay would have it in them all."""
    delayed = samples[samples[column] >= delay_ns]
    assert len(delayed) >= at_least, samples.describe().T
    others = [other for other in (*COLUMNS, "send_lag_ns") if other != column and other in samples]
    assert (delayed[others].min() < delay_ns / 2).all(), delayed[others].min()


def stop_for_a_while(lab, host, role, times=1):
    def stop():
        (pid,) = host.agents(role)
        with contextlib.suppress(ProcessLookupError):  # if this thread is held up, the trial may end first
            for number in range(times):
                time.sleep(0.1 if number else 0)
                os.kill(pid, signal.SIGSTOP)
                time.sleep(STOP_NS / 1e9)
                os.kill(pid, signal.SIGCONT)

    before = lab.b.packets_received()
    lab.when(lambda: lab.b.packets_received() > before + 25, stop)


@both
def test_a_bare_veth_pair_is_fully_timestamped_and_has_little_wire(lab, across, transport, idle):
    unbridge = f"link set data-2 nomaster\naddress flush dev data\naddress add {lab.address}/24 dev data-2\n"
    subprocess.run([tool("ip", "iproute2"), "-batch", "-"], input=unbridge, text=True, check=True)
    row, samples, _ = across(transport=transport, count=500, sender="local")
    assert row["stamped"] + row["unstamped"] == len(samples) == 500
    # A stage that came out negative is stored as missing, so this also says that none did.
    assert (samples[COLUMNS] >= 0).all(axis=1).sum() == row["stamped"] >= 495
    measured = samples[[column for column in COLUMNS if column != "stage_wire_ns"]].dropna()
    assert (measured.sum(axis=1) < samples.rtt_ns[measured.index]).all()
    if idle:
        assert (samples.stage_wire_ns / samples.rtt_ns).median() < 0.35


@both
def test_work_is_in_receiver_app(lab, across, transport):
    _, samples, _ = across(transport=transport, count=10, work="20ms")
    assert_only_in(samples, "stage_receiver_app_ns", 20e6, at_least=10)


@pytest.mark.parametrize(
    "traffic",
    [
        {"workload": "paced", "transport": "udp", "rate": 100, "count": 300},
        {"transport": "tcp", "count": 300},
    ],
    ids=["udp", "tcp"],
)
def test_a_stopped_receiver_is_in_receiver_rx(lab, across, traffic):
    if traffic["transport"] == "tcp":
        # This spreads the messages out, so that a stop seldom finds the receiver at work on one.
        lab.a.shape("100kbit", burst="300", latency="2s")
    stop_for_a_while(lab, lab.b, "receiver", times=3)
    _, samples, _ = across(**traffic)
    assert_only_in(samples, "stage_receiver_rx_ns", STOP_NS / 2, at_least=1)


@both
def test_a_stopped_paced_sender_is_in_send_lag_and_in_no_stage(lab, across, transport):
    stop_for_a_while(lab, lab.a, "sender")
    _, samples, _ = across(workload="paced", transport=transport, rate=100, count=250)
    late = samples[samples.send_lag_ns >= STOP_NS / 2]
    assert len(late) >= 15
    assert (late.rtt_ns - late.send_lag_ns).min() < STOP_NS / 4
    assert not (late[COLUMNS].min() >= STOP_NS / 4).any()
    whole = samples.dropna(subset=COLUMNS)
    assert (whole[COLUMNS].sum(axis=1) == whole.rtt_ns - whole.send_lag_ns).all()


@both
@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_a_shaper_on_a_host_is_in_its_tx_and_there_in_the_queue(lab, across, transport, role):
    (lab.a if role == "sender" else lab.b).shape(**SLOW)
    _, samples, _ = across(transport=transport, size=1000, count=24)
    assert_only_in(samples, f"stage_{role}_tx_ns", 15e6, at_least=4)
    assert (samples[f"stage_{role}_queue_ns"] >= 15e6).sum() >= 4


@both
def test_a_delay_on_the_path_is_in_wire(lab, across, transport):
    """The bridge's port stamps the packet once more, after the delay, and under the same id."""
    shaper = ["tbf", *(word for pair in SLOW.items() for word in pair)]
    subprocess.run([tool("tc", "iproute2"), "qdisc", "add", "dev", "data-2", "root", *shaper], check=True)
    _, samples, _ = across(transport=transport, size=1000, count=24)
    assert_only_in(samples, "stage_wire_ns", 15e6, at_least=4)


def test_the_wait_for_a_retransmission_is_in_wire(lab, across):
    dropped = lab.drop(lab.a, lab.b, "tcp dport 7000 ip length > 500", numbers=[10])
    row, samples, _ = across(count=30, size=600, port=7000, warmup=0)
    assert dropped.packets == 1
    assert samples.stage_wire_ns[10] >= 150e6  # the least timeout is 200 ms
    assert samples.stage_sender_tx_ns[10] < samples.stage_wire_ns[10]
    assert samples.stage_wire_ns[10:].notna().all(), row["warnings"]


def test_tcp_messages_that_wait_together_lose_their_timestamp_and_do_not_blame_the_wire(lab, across):
    stop_for_a_while(lab, lab.b, "receiver")
    row, samples, counted = across(workload="paced", rate=100, count=250)
    waited = samples[samples.rtt_ns - samples.send_lag_ns >= STOP_NS / 2]
    assert len(waited) >= 10
    assert waited.stage_receiver_rx_ns.isna().sum() >= len(waited) - 2
    assert not (waited.stage_wire_ns >= STOP_NS / 2).any()
    assert counted["receiver"]["stamps_missing_rx"] == samples.stage_receiver_rx_ns.isna().sum()
    assert row["unstamped"] == samples.stage_wire_ns.isna().sum()
    assert any(w["code"] == "stamps_missing" and "use udp" in w["remedy"] for w in row["warnings"])


def test_a_full_error_queue_loses_timestamps_which_are_counted(lab, across):
    """Transmit stamps are charged to the receive buffer, which the waiting requests have filled."""
    stop_for_a_while(lab, lab.b, "receiver", times=4)  # the first read after a stop may happen to make room
    row, samples, counted = across(
        workload="paced", transport="udp", rate=200, count=900, recv_buffer=8192, timeout="1s"
    )
    lacking = samples.stage_receiver_tx_ns.isna()
    assert 0 < lacking.sum() <= counted["receiver"]["stamps_missing_tx"]
    assert samples.stage_wire_ns[lacking].isna().all()
    assert row["unstamped"] >= lacking.sum()
    # The ids have not slipped: later messages have their own stamps again.
    assert samples.stage_wire_ns[lacking.idxmax() :].notna().any()
