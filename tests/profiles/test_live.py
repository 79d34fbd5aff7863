"""Profiles of real programs by the real perf. Each effect is fixed work, which no other load can shrink."""

import base64
import os
import subprocess
import sys
from pathlib import Path

import pytest

import socklab
from lab.tools import tool
from lab.waiting import wait_until
from socklab.doctor.profiling import check_profiling
from socklab.report.text import render
from socklab.store import StoredRun
from socklab.trial import Placement

SOURCE = Path(__file__).with_name("echo.c")
WITHOUT_PERMISSION = "-perfmon,-sys_admin"


@pytest.fixture(autouse=True)
def perf(monkeypatch):
    if os.geteuid():
        pytest.skip("sampling every CPU needs root")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tool('perf', 'linux-perf').parent}")


def built(work, flags=""):
    """A command that builds the program in a folder that ends with its trial, and runs it."""
    options = f"-pthread -DWORK={work} -DSTEPS=1000000 {flags}"
    source = f"echo {base64.b64encode(SOURCE.read_bytes()).decode()} | base64 -d"  # no host has the checkout
    return f"{source} | gcc {options} -x c - -o {{scratch}}/echo && exec {{scratch}}/echo"


def server(work, flags=""):
    return {"protocol": "echo", "command": built(work, flags) + " {address} {port}"}


def running(trial, role):
    assert trial.stacks, trial.row["reason"]
    return {row["stack"].rpartition(";")[2] for row in trial.stacks if row["role"] == role}


def codes(trial):
    return {each["code"] for each in trial.row["findings"]}


def test_cases_in_turns_have_their_own_functions_and_no_warm_up(in_turns):
    own = [{"server": server(name)} for name in ("parse", "compress")]
    first, second = in_turns(*own, profile=True, count=200, slice="20ms")
    planted = {"parse", "compress", "first_request"}
    assert [running(each, "receiver") & planted for each in (first, second)] == [{"parse"}, {"compress"}]
    assert first.row["slices"] > 1
    assert any(row["stack"].endswith(";serve;parse") for row in first.stacks)
    assert not any("parse" in row["stack"].split(";") for row in first.stacks if row["role"] == "sender")


def test_a_stripped_server_is_said_to_have_no_names(trial):
    found = trial(server=server("parse", "-s -O2 -fomit-frame-pointer"), profile=True, count=200)
    assert "[echo]" in running(found, "receiver")
    assert {"symbols_missing", "frames_missing"} <= codes(found)


def test_a_client_is_profiled(trial):
    client = {
        "command": f"({built('ask')}) && echo 1",
        "metrics": {"rate": {"regex": r"(\d+)", "better": "higher"}},
    }
    assert "ask" in running(trial(client=client, profile=True), "sender")


def test_hosts_over_ssh_are_profiled(trial, a_to_b):
    found = trial(on=a_to_b, server=server("parse"), profile=True, count=200)
    assert "parse" in running(found, "receiver")


def test_a_stored_profile_has_the_agents_functions_and_the_kernel(tmp_path):
    settings = {"count": 5000, "work": "10us", "warmup": 0, "repetitions": 1, "stall_timeout": "30s"}
    run = socklab.run(profile=True, out=tmp_path, progress=False, **settings)
    table = run.profile()
    assert set(table["role"]) == {"sender", "receiver"}
    assert table["function"].str.fullmatch(r"tcp_\w+_\[k\]").any()
    assert table["function"].str.contains("socklab").any()
    assert (table["self_ns_per_message"] <= table["total_ns_per_message"]).all()
    assert table["self_ns_per_message"].sum() == pytest.approx(table["self_ns"].sum() / 5000, rel=0.01)
    for role, sampled_ns in table.groupby("role")["self_ns"].sum().items():
        assert sampled_ns >= run.trials[f"{role}_cpu_ns"][0] - 1
    lines = render(StoredRun.open(run.folder), "folded").splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in lines) == table["samples"].sum()


def test_without_permission_a_case_is_unsupported(trial, local_with):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 1:
        pytest.skip("everybody may sample here")
    host = local_with(prefix=f"setpriv --bounding-set {WITHOUT_PERMISSION} --inh-caps {WITHOUT_PERMISSION}")
    row = trial(on=host, profile=True, count=1).row
    assert row["status"] == "unsupported" and "perf_event_paranoid=0" in row["reason"]
    assert check_profiling(host).status == "unavailable"


def test_without_perf_a_case_is_unsupported(trial, local_with, tmp_path):
    (tmp_path / "sh").symlink_to("/bin/sh")
    row = trial(on=local_with(prefix=["env", f"PATH={tmp_path}"]), profile=True, count=1).row
    assert row["status"] == "unsupported" and "has no perf" in row["reason"]


def test_agents_have_the_names_of_their_roles_and_a_killed_run_leaves_nothing(tmp_path):
    def names():
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if f"TMPDIR={temporary}\0".encode() in (process / "environ").read_bytes():
                    found.append((process / "comm").read_text().strip())
            except OSError:
                continue
        return found

    (temporary := tmp_path / "temporary").mkdir()
    settings = {"profile": True, "duration": "60s", "workload": "paced", "rate": 10, "out": str(tmp_path)}
    code = f"import socklab; socklab.run(**{settings})"
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(temporary)}) as run:
        try:
            wait_until(lambda: {"sender", "receiver", "perf"} <= set(names()))
        finally:
            run.kill()
    wait_until(lambda: not names())
    assert list(temporary.iterdir()) == []


def test_a_server_on_another_clock_is_profiled_in_its_turns(in_turns, local, local_with):
    if not Path("/proc/self/ns/time").exists():
        pytest.skip("needs a kernel with time namespaces")
    ahead = local_with(prefix=[str(tool("unshare", "util-linux")), "-fT", "--monotonic", "86400"])
    (found,) = in_turns(on=Placement([local], [ahead]), server=server("parse"), profile=True, count=200)
    assert "parse" in running(found, "receiver")
