"""Profiles of real programs by the real perf. Each effect is fixed work, which no other load can shrink."""

import base64
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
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
    options = f"-pthread -DWORK={work} {flags}"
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


def test_cases_that_put_their_programs_at_one_path_never_get_each_others_names(in_turns, tmp_path):
    def at_one_path(work):
        """The lock is held until the program is mapped, so each case does run its own."""
        command = (
            f"{built(work).partition(' && exec')[0]} && exec 9>{tmp_path}/lock && flock 9 && "
            f"install {{scratch}}/echo {tmp_path} || exit; {tmp_path}/echo {{address}} {{port}} 9>&- & "
            f"until grep -q 'r-xp.*{tmp_path}/echo' /proc/$!/maps; do sleep 0.01; done; exec 9>&-; wait"
        )
        return {"server": {"protocol": "echo", "command": command}}

    found = in_turns(at_one_path("parse"), at_one_path("compress"), profile=True, count=200, slice="20ms")
    (lost,) = (each for each in found if each.row["status"] == "failed")
    assert f"{tmp_path}/echo was replaced" in lost.row["reason"]
    for each, own in zip(found, ("parse", "compress"), strict=True):
        assert each is lost or running(each, "receiver") & {"parse", "compress"} == {own}


def test_nothing_but_its_name_is_stored_of_another_process(tmp_path):
    program, cpu = tmp_path / "hidden_folder" / "neighbour", min(os.sched_getaffinity(0))
    program.parent.mkdir()
    source = "void hidden_function(void) { for (;;) {} } int main(void) { hidden_function(); }"
    subprocess.run(["gcc", "-x", "c", "-", "-o", program], input=source, text=True, check=True)
    settings = {"count": 500, "work": "500us", "warmup": 0, "repetitions": 1, "stall_timeout": "30s"}
    with subprocess.Popen([program, "hidden_argument"]) as neighbour:
        try:
            os.sched_setaffinity(neighbour.pid, {cpu})
            run = socklab.run(profile=True, cpus=[cpu], out=tmp_path / "out", progress=False, **settings)
        finally:
            neighbour.kill()
    assert "neighbour" in set(StoredRun.open(run.folder).intruders()["process"])
    for path in filter(Path.is_file, Path(run.folder).rglob("*")):
        held = (
            str(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else path.read_bytes()
        )
        assert b"hidden_" not in held, path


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


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_agents_have_the_names_of_their_roles_and_an_ended_run_leaves_nothing(tmp_path, ending):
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
    settings = {"profile": True, "duration": "600s", "workload": "paced", "rate": 10, "out": str(tmp_path)}
    code = f"import socklab; socklab.run(**{settings})"
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", code], env=env, start_new_session=True) as run:
        try:
            wait_until(lambda: {"sender", "receiver", "perf"} <= set(names()))
            # A terminal sends Ctrl-C to the whole group.
            (os.killpg if ending == signal.SIGINT else os.kill)(run.pid, ending)
            run.wait(60)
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
