"""Runs with host settings are stopped at random, on the guest's qdiscs and stacked devices.

`make test-rdma` stops two. `make test-soak` stops many more.
"""

import random
import signal
import subprocess
import time

import pytest

from lab import wait_until
from rdma.guest import GUEST_MARKS, devices
from tuning.witness import Witness

pytestmark = GUEST_MARKS

SCENARIO = """
count = 5
warmup = 0
repetitions = 1000
stall_timeout = "60s"
[sender]
mtu = 9000
qdisc = "fq"
offload.gro = false
sysctl."net.ipv4.tcp_rmem" = "4096 8192 16384"
teardown = "true"
"""
WIRINGS = (
    {"queues": 4},
    {"script": devices.BRIDGE, "top": "top"},
    {"script": "ip link set nic up; ip link set nic mtu 4000"},
    {"script": f"{devices.BOND}; ip link add top link bond0 up type vlan id 5", "top": "top", "vlan": True},
    {"script": devices.MACVLAN, "top": "top", "queues": 2},
)
SIGNALS = (signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=pytest.mark.soak if seed > 1 else pytest.mark.rdma) for seed in range(42)],
)
def test_an_interruption_leaves_the_host_as_it_was_and_the_trials_stored(seed, guest, tmp_path):
    guest.wire(**WIRINGS[seed % len(WIRINGS)])
    before, witness, number = guest.state(), Witness(tmp_path), SIGNALS[seed % len(SIGNALS)]
    (tmp_path / "s.toml").write_text(SCENARIO)
    words = ["run", tmp_path / "s.toml", "--allow", "settings,commands", *guest.options, "--out", witness.out]
    with subprocess.Popen([*witness.command, *words]) as controller:
        try:
            witness.await_a_moment(random.Random(seed), controller, 6)
            controller.send_signal(number)
            controller.wait(300)
        finally:
            controller.kill()
    if number == signal.SIGKILL:
        wait_until(lambda: time.sleep(0.5) or "socklab-undo" not in guest.sh("ls /tmp"), 300)
    assert guest.state() == before and "socklab-undo" not in guest.sh("ls /tmp")
    witness.check_stored(gently=number != signal.SIGKILL)
