"""Cases that differ in sysctls take turns, each under its own values."""

import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

import socklab
from lab import SOCKLAB, wait_until
from lab.state import state_of
from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.slices import policy
from socklab.trial import Member, Placement, run_trials
from socklab.trial.state_machine import StateMachine
from tuning.test_interruptions import left_on
from tuning.test_settings import run

TTL, TTL_FILE = "net.ipv4.ip_default_ttl", "/proc/sys/net/ipv4/ip_default_ttl"
RMEM = "net.ipv4.tcp_rmem"
IN_TURNS = {"count": 300, "work": "50us", "warmup": "5ms", "slice": "2ms"}
UDP_HEADER = 8


def test_every_packet_of_a_case_has_its_own_ttl_and_a_refused_value_fails_only_its_case(lab):
    cases = [
        {"label": "own", "size": 100},
        {"label": "both", "size": 101, "sysctl": {TTL: 33}},
        {"label": "refused", "size": 102, "sysctl": {TTL: 55, RMEM: "8192 many"}},
        {"label": "receiver", "size": 103, "receiver": {"sysctl": {TTL: 44}}},
    ]
    ttls = {100: (64, 64), 101: (33, 33), 103: (64, 44)}
    counters = [
        [lab.count(*way, f"udp length {size + UDP_HEADER} ip ttl {sign} {ttl}") for sign in ("==", "!=")]
        for size, both_ways in ttls.items()
        for way, ttl in zip([(lab.a, lab.b), (lab.b, lab.a)], both_ways, strict=True)
    ]
    rows, roles = run(lab, case=cases, transport="udp", timeout="20s", mtu=1400, **IN_TURNS)
    by_case = {row["case"]: row for row in rows}
    refused = by_case.pop("refused")
    assert refused["status"] == "unsupported" and "Invalid argument" in refused["reason"]
    assert [(row["received"], row["slices"] > 1) for row in by_case.values()] == [(300, True)] * 3
    assert [(right.packets >= 300, wrong.packets) for right, wrong in counters] == [(True, 0)] * 6
    assert roles.loc["both", "sender"].host_settings[f"sysctl.{TTL}"] == {"requested": 33, "effective": 33}


def test_a_case_is_connected_and_read_under_its_own_values(bare_lab, tmp_path, monkeypatch):
    hand_in, seen = StateMachine.hand_in, {}

    def look(machine, builder):
        hand_in(machine, builder)
        fact = machine._measured.senders[0].host.facts[RMEM]
        seen[builder.build().row["case"]] = fact, " ".join(rmem_file.read_text().split())

    rmem_file = Path("/proc/sys/net/ipv4/tcp_rmem")
    before = " ".join(rmem_file.read_text().split())
    values = {"own": before, "small": "4096 50000 50000", "large": "4096 900000 900000"}
    cases = [{"label": label, "sysctl": {RMEM: value}} for label, value in values.items()]
    cases[0].pop("sysctl")
    monkeypatch.setattr(StateMachine, "hand_in", look)
    settings = IN_TURNS | {"repetitions": 1, "stall_timeout": "30s", "progress": False}
    done = socklab.run(case=cases, allow=["settings"], out=tmp_path, **settings)
    assert (done.trials.slices > 1).all()
    for label, size in (("small", 25000), ("large", 450000)):  # as one would ask for it, which Linux doubles
        buffers = [options["recv_buffer"] for options in done.roles[done.roles.case == label].options]
        assert [(each["initial"], each["effective"]) for each in buffers] == [(size, size)] * 2
    assert seen == {label: (value, value) for label, value in values.items()}
    assert " ".join(rmem_file.read_text().split()) == before


@pytest.mark.parametrize(
    ("settings", "together"),
    [
        ({"sysctl": {RMEM: "4096 8192 16384"}}, True),
        ({"sysctl": {RMEM: "4096 8192 16384"}, "mtu": 1400}, False),
        ({"sysctl": {"net.ipv4.tcp_wmem": "4096 8192 16384"}}, False),
        ({"sysctl": {"net.ipv4.tcp_slow_start_after_idle": 0}}, False),
        ({"sysctl": {"vm.swappiness": 1}}, False),
    ],
    ids=str,
)
def test_only_sysctls_that_can_be_switched_may_differ(settings, together):
    baseline, case = socklab.Scenario(case=[{"label": "a"}, {"label": "b", **settings}]).cases()
    assert policy.need_same_hosts(case, baseline) is together


def test_a_slow_switch_makes_the_slices_longer(local):
    """A slice is six times its handover, so 400 ms hold up to 14, besides a first and a last short one."""
    (case,) = socklab.Scenario(duration="400ms", warmup="10ms", stall_timeout="30s").cases()
    member = Member(case, Placement([local], [local]), 0, take_hosts=lambda: time.sleep(0.005))
    list(run_trials([member], random.Random(1), {case.name: None}))
    assert 1 <= member.result.build().row["slices"] <= 16


def test_a_switch_survives_a_failed_write_and_writes_nothing_after_the_undo(lab):
    with open_hosts(["a"], lab.inventory) as hosts:
        undoing = hosts["a"].undoing
        positions = [f"echo {value} >{TTL_FILE}" for value in (999, 33)]
        switch = undoing.start_switch(positions, f"echo 64 >{TTL_FILE}")
        try:
            switch.request(0)
            with pytest.raises(HostError, match="echo"):
                switch.confirm()
            switch.request(1)
            switch.confirm()
            assert lab.a.run("cat", TTL_FILE) == "33\n"
            undoing.finish()
            switch.request(1)
            with pytest.raises(HostError):
                switch.confirm()
            assert lab.a.run("cat", TTL_FILE) == "64\n"
        finally:
            switch.close()


@pytest.mark.parametrize("kind", ["ctrl-c", "kill", "dropped"])
def test_an_interruption_between_turns_puts_the_host_back(kind, lab, tmp_path):
    (tmp_path / "s.toml").write_text(
        f"""transport = "udp"
        duration = "100s"
        warmup = "5ms"
        slice = "2ms"
        rate = 5000
        workload = "paced"
        stall_timeout = "30s"
        reconnect_timeout = "0s"
        sweep.sender.sysctl."{TTL}" = [33, 44]"""
    )
    before, residents = state_of(lab.a), left_on(lab.a)
    counters = [lab.count(lab.a, lab.b, f"meta l4proto udp ip ttl {ttl}") for ttl in (33, 44)]
    words = ["run", tmp_path / "s.toml", "--allow", "settings", *lab.options]
    with subprocess.Popen([*SOCKLAB, *words]) as controller:
        try:
            wait_until(lambda: all(counter.packets > 1000 for counter in counters), 120)
            if kind == "dropped":
                lab.a.drop_connections()
            controller.send_signal(signal.SIGKILL if kind == "kill" else signal.SIGINT)
            controller.wait(120)
        finally:
            controller.kill()
    assert kind != "ctrl-c" or state_of(lab.a) == before
    wait_until(lambda: left_on(lab.a) <= residents, 60)
    assert state_of(lab.a) == before
