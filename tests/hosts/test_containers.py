"""Real containers of podman and runc, whose image is BusyBox alone."""

import contextlib
import subprocess

import pytest

import socklab
from lab import SOCKLAB, wait_until
from lab.repositories import Repository
from socklab.errors import HostError
from socklab.hosts import Agent, lock, lock_hosts, open_hosts

BRIEF = {"workload": "pingpong", "count": 200, "warmup": 0, "repetitions": 1, "progress": False}
READ_ONLY = ("--read-only", "--read-only-tmpfs=false")
NOBODY = ("--user", "65534:65534")


def test_two_containers_count_their_losses_and_are_known_to_share_their_kernel(containers):
    lab = containers.lab
    containers.start("a", *NOBODY, "--read-only")
    containers.start("b", "--cpus", "0.9", address=None)
    lab.b.run("ip", "link", "delete", "mgmt0")
    dropped = lab.drop(lab.a, lab.b, "udp length 72", every=10)
    flood = {"workload": "flood", "size": 64, "rate": "2k/s", "count": 100}
    run = socklab.run(**BRIEF | flood | lab.placement)
    (row,) = run.trials.to_dict("records")
    assert (row["sent"], row["lost"], row["shared_kernel"]) == (100, dropped.packets, True)
    assert dropped.packets == 10
    a, b = (run.manifest["hosts"][name] for name in "ab")
    assert (b["address"], b["cpu_quota"], a["cpu_quota"]) == (lab.b.address, 0.9, None)
    assert a["agent_dir"].endswith("/socklab-65534") and a["launcher"] == "standalone"
    wait_until(lambda: not containers.processes("a") + containers.processes("b"))


def test_a_read_only_root_has_its_agent_lock_and_undo_records_in_memory(containers, monkeypatch):
    containers.start("a", *READ_ONLY, "--tmpfs", "/work:exec")
    with open_hosts(["a"], containers.lab.inventory) as hosts:
        host = hosts["a"]
        assert (host.temporary, host.facts["agent_dir"]) == ("/dev/shm", "/work/socklab-0")
        assert host.run("echo x >/dev/shm/x", timeout_s=60, undo="rm /dev/shm/x").status == 0
        host.refresh_facts()
        assert host.has_undo_records
        host.undoing.finish()
        assert host.run("ls -d /dev/shm/x /dev/shm/*undo*", timeout_s=60).output == ""
        assert host.run("sleep 900", timeout_s=0.1).status is None
        monkeypatch.delenv("SOCKLAB_LOCK")
        monkeypatch.setattr(lock, "outer_machines", lambda _: contextlib.nullcontext([]))
        with lock_hosts(hosts, "this test"):
            assert host.run("cat /dev/shm/socklab.lock", timeout_s=60).output.startswith("this test")


def test_a_container_in_which_no_program_may_be_put_is_refused_with_the_remedy(containers):
    containers.start("a", *READ_ONLY, *NOBODY)
    message = r"no folder can hold the agent.*mounted noexec.*set agent_dir.*emptyDir"
    with pytest.raises(HostError, match=message), open_hosts(["a"], containers.lab.inventory):
        pass


def test_a_server_of_a_build_runs_in_a_container_and_leaves_no_process(containers, tmp_path):
    lab = containers.lab
    lab.add_host("a")
    containers.start("b")
    repository = Repository(tmp_path / "repo")
    serve = '#!/bin/sh\necho hello >"$2/index.html"\nexec busybox httpd -f -p "$1" -h "$2"\n'
    repository.commit("Serve", {"serve": serve})
    run = socklab.run(
        **BRIEF | {"workload": "connect", "count": 5} | lab.placement,
        build={"repo": str(repository.path), "command": "true"},
        server={"protocol": "http", "command": "{checkout}/serve {address}:{port} {scratch}"},
        **{"receiver.setup": "true", "receiver.teardown": "true"},
        allow=["commands"],
    )
    assert list(run.trials.received) == [5], list(run.trials.reason)
    wait_until(lambda: not containers.processes("b") and not containers.zombies("b"), 60)


def test_a_restart_costs_one_retry(containers, monkeypatch):
    containers.lab.add_host("a")
    containers.start("b", "--read-only")  # the agent's folder is lost with it
    due, send = ["b"], Agent.send

    def restart_before_the_traffic(agent, head, *blob):
        if head["type"] == "start" and due:
            containers.restart(due.pop())
        send(agent, head, *blob)

    monkeypatch.setattr(Agent, "send", restart_before_the_traffic)
    (row,) = socklab.run(**BRIEF | containers.lab.placement).trials.to_dict("records")
    assert (row["retries"], row["received"]) == (1, 200)


def test_runs_in_different_containers_of_one_machine_wait_for_each_other(containers):
    class Waited(Exception):
        pass

    def on_wait(host, holder):
        raise Waited(f"{host}: {holder}")

    for name in "ab":
        containers.start(name)
    with (
        open_hosts("ab", containers.lab.inventory) as hosts,
        lock_hosts([hosts["a"]], "first"),
        pytest.raises(Waited, match="local: first"),
        lock_hosts([hosts["b"]], "second", on_wait),
    ):
        pass


def test_killing_the_controller_leaves_nothing_in_the_containers(containers):
    lab = containers.lab
    for name in "ab":
        containers.start(name)
    (scenario := lab.folder / "long.toml").write_text(
        'workload = "paced"\nrate = "100/s"\nduration = "10min"'
    )
    with subprocess.Popen([*SOCKLAB, "run", scenario, *lab.options]) as run:
        try:
            wait_until(lambda: lab.b.packets_received() > 50, 120)
            assert any("--id=receiver" in each for each in containers.processes("b"))
        finally:
            run.kill()
    wait_until(lambda: not containers.processes("a") + containers.processes("b"), 120)
