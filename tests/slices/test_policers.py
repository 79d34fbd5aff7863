"""A policer on loopback saves up during a pause, as one on a network does."""

import subprocess

import pytest

import socklab
from lab import tool

LIMIT = "limit rate over 1000/second burst 1000 packets drop"
"""The burst outlasts the warm-up, which therefore shows no loss."""


def police(rule):
    rules = f"table inet t {{ chain c {{ type filter hook input priority 0; {rule}; }}; }}"
    subprocess.run([tool("nft", "nftables"), rules], check=True)


def add_filter_hook():
    subprocess.run([tool("tc", "iproute2"), "qdisc", "add", "dev", "lo", "clsact"], check=True)


@pytest.mark.parametrize(
    "plant", [lambda: police(f"meta length > 900 {LIMIT}"), add_filter_hook], ids=["nft", "tc"]
)
def test_an_open_loop_is_not_sliced_where_loopback_may_have_a_policer(bare_lab, tmp_path, plant):
    plant()
    run = socklab.run(
        workload="paced",
        rate="2k/s",
        count=600,
        sweep={"size": [1000, 1001]},
        repetitions=1,
        stall_timeout="30s",
        out=tmp_path,
        progress=False,
    )
    assert run.trials.slices.tolist() == [1, 1]
    assert run.trials.received.min() > 0
