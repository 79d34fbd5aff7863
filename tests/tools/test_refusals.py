"""What a tool cannot honour is unsupported, and never ignored."""

import pytest

import socklab
from socklab.results.findings import failed
from socklab.trial import Placement, run_trial

STREAM = {"tool": "iperf3", "workload": "stream"}
FLOOD = {"tool": "iperf3", "workload": "flood"}
PINGPONG = {"tool": "sockperf"}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"tool": "iperf3"}, "cannot run pingpong"),
        (PINGPONG | {"workload": "stream"}, "cannot run stream"),
        (STREAM | {"transport": "unix"}, "over unix"),
        (STREAM | {"count": 10}, "honour count"),
        (STREAM | {"threads": 2}, "honour threads"),
        (STREAM | {"receiver": {"engine": "uring"}}, "honour receiver.engine"),
        (STREAM | {"wait": "spin", "sender": {"wait": "spin"}}, "sender.wait"),
        (STREAM | {"duration": "1500ms"}, "whole seconds"),
        (STREAM | {"warmup": "200ms"}, "whole seconds"),
        (STREAM | {"recv_buffer": "64 KiB"}, "one size"),
        (STREAM | {"sender": {"nodelay": False}}, "one nodelay"),
        (STREAM | {"zerocopy": True}, "sendfile"),
        (FLOOD | {"drain": "1s"}, "honour drain"),
        (FLOOD | {"batch": 8}, "honour batch"),
        (PINGPONG | {"response_size": 128}, "honour response_size"),
        (PINGPONG | {"warmup": 0}, "400 ms"),
        (PINGPONG | {"wait": "epoll"}, "epoll"),
        (PINGPONG | {"background": {"workload": "stream"}}, "background"),
        (PINGPONG | {"workload": "paced", "rate": 100, "arrivals": "poisson"}, "honour arrivals"),
        (PINGPONG | {"duration": "1h"}, "memory"),
    ],
)
def test_a_setting_that_the_tool_cannot_honour_is_named(measure, settings, named):
    row = measure(**settings).row
    assert row["status"] == "unsupported" and named in row["reason"]
    assert row["warnings"][0]["remedy"] in row["reason"]


def test_several_senders_are_unsupported(measure, local):
    assert "one sender" in measure(on=Placement([local, local], [local]), **STREAM).row["reason"]


@pytest.mark.parametrize(
    ("table", "keys"), [("server", {"command": "true", "protocol": "echo"}), ("proxy", {"command": "true"})]
)
def test_another_program_is_unsupported(measure, table, keys):
    row = measure(**PINGPONG, **{table: keys}).row
    assert row["status"] == "unsupported" and f"[{table}]" in row["reason"]


def test_defaults_that_are_spelled_out_and_a_background_that_is_off_are_no_obstacle(measure, tmp_path):
    (tmp_path / "sockperf").write_text("#!/bin/sh\necho was started; exit 3\n")
    (tmp_path / "sockperf").chmod(0o755)
    spelled = {"engine": "socket", "wait": "block", "response_size": 64, "background": False}
    row = measure(first=tmp_path, **PINGPONG | spelled).row
    assert row["status"] == "failed" and "status 3: was started" in row["reason"]


def test_a_host_that_could_not_be_prepared_starts_no_tool(local):
    (case,) = socklab.Scenario(**STREAM).cases()
    trial = run_trial(
        case, Placement([local], [local], unready=(failed("command_failed", "setup failed"),)), 0
    )
    assert (trial.row["status"], trial.row["reason"], trial.roles) == ("failed", "setup failed", [])


def test_a_missing_tool_is_unsupported(local, tmp_path):
    (tmp_path / "sh").symlink_to("/bin/sh")
    (case,) = socklab.Scenario(**STREAM).cases()
    placement = Placement([local], [local], env={("sender", "local"): {"PATH": str(tmp_path)}})
    row = run_trial(case, placement, 0).row
    assert row["status"] == "unsupported" and "has no iperf3. Remedy: Install iperf3" in row["reason"]


def test_only_another_tool_changes_the_id_of_a_case():
    tools = ({}, {"tool": "socklab"}, {"tool": "sockperf"})
    unset, ours, theirs = (socklab.Scenario(**each).cases()[0].id for each in tools)
    assert unset == ours != theirs
