"""A limit of the host must not read as the network's."""

import os
import re
import secrets
import subprocess

import pytest

from lab import Way, tool
from lab.taps import codes, counts, went_well
from socklab.doctor.machine import check_machine
from socklab.figures import host_load
from socklab.hosts import open_hosts
from socklab.hosts.facts.host_facts import parse_facts
from socklab.trial import Placement

OPTMEM = "/proc/sys/net/core/optmem_max"


def across(trial, lab, **settings):
    with open_hosts(["a", "b"], lab.inventory) as hosts:
        return trial(on=Placement([hosts["a"]], [hosts["b"]]), **settings)


def causes(row, code):
    return [warning["cause"] for warning in row["warnings"] if warning["code"] == code]


def lock_at_most(size):
    """Inventory keys. Locked memory is counted for each real user, so the agent gets one of its own."""
    if os.geteuid() != 0:
        pytest.skip("only root can give the agent another real user")
    prlimit, setpriv = (str(tool(name, "util-linux")) for name in ("prlimit", "setpriv"))
    user = [
        f"--ruid={50_000 + secrets.randbelow(10_000)}",
        "--bounding-set=-ipc_lock",
        "--inh-caps=-ipc_lock",
    ]
    return {"launcher": "standalone", "prefix": [prlimit, f"--memlock={size}", setpriv, *user]}


def needs_linux(major, minor, reason):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (major, minor):
        pytest.skip(f"{reason} only from Linux {major}.{minor}")


@pytest.mark.parametrize(
    ("limit", "settings"),
    [
        ("net.core.optmem_max", {}),
        ("locked-memory", {"flows": 3}),
        ("locked-memory", {"engine": "uring", "depth": 2, "verify": True}),
    ],
    ids=["optmem", "locked", "locked-uring"],
)
def test_zerocopy_sleeps_at_a_limit_and_names_it(trial, lab, needs, limit, settings, idle):
    needs(settings.get("engine", "socket"))
    if limit == "locked-memory":
        lab.configure("a", **lock_at_most(512 << 10))
    else:
        needs_linux(6, 8, "a network namespace has its own net.core.optmem_max")
        lab.a.run("sh", "-c", f"echo 2048 >{OPTMEM}")
    lab.a.delay(Way(delay_ms=25))
    shape = {"workload": "stream", "size": "64 KiB", "warmup": "200ms", "duration": "400ms"}
    row = across(trial, lab, **shape, zerocopy=True, **settings).row
    assert (row["status"], row["bytes_received"]) == ("degraded", row["bytes_sent"]), row["reason"]
    (cause,) = causes(row, "zerocopy_limited")
    assert [name for name in ("net.core.optmem_max", "locked-memory") if name in cause] == [limit]
    assert row["zerocopy_copied_share"] == 1
    # It sleeps for 5 ms at a time, which takes about 2% of a CPU. Spinning takes all that is free.
    assert row["sender_cpu_ns"] < 0.15 * row["elapsed_ns"] or not idle


def test_a_message_that_can_never_be_pinned_is_unsupported(trial, local_with):
    host = local_with(**lock_at_most(64 << 10))
    row = trial(on=host, workload="stream", zerocopy=True, size="1 MiB", count=2).row
    assert (row["status"], "ulimit -l" in row["reason"]) == ("unsupported", True)


def test_an_agent_under_a_cpu_quota_reports_the_time_throttled(limited_cgroup, trial, local, local_with):
    enter = f'echo $$ >{limited_cgroup}/cgroup.procs && exec "$@"'
    host = local_with(launcher="standalone", prefix=["sh", "-c", enter, "sh"])
    assert host.facts["cpu_quota"] == 0.1
    assert {check.name: check.status for check in check_machine(host.facts)}["CPU quota"] == "warning"
    row = trial(on=Placement([local], [host]), count=10, receiver={"work": "4ms"}).row
    assert row["receiver_throttled_ns"] > 0
    assert row["sender_throttled_ns"] is None or local.facts["cpu_quota"]
    cause = causes(row, "cpu_throttled")[-1]
    assert (
        f"{row['receiver_throttled_ns'] / 1e6:,.1f} ms by the CPU quota of {limited_cgroup.parent}," in cause
    )


def test_the_quota_and_the_time_throttled_of_cgroup_v2():
    files = {"/c/pod/box/cpu.max": "200000 100000\n", "/c/pod/cpu.max": "25000 50000\n"}
    assert parse_facts({}, {"files": files})["cpu_quota"] == 0.5
    assert parse_facts({}, {"files": {"/c/cpu.max": "max 100000\n"}})["cpu_quota"] is None

    def reading(box_us, pod_us):
        stat = "usage_usec 9\nnr_periods 8\nnr_throttled 7\nthrottled_usec {}\nnr_bursts 0\n"
        return f"cpu  1 2\n\ncgroup /c/pod/box\n{stat.format(box_us)}\ncgroup /c/pod\n{stat.format(pod_us)}"

    assert host_load.throttled(reading(900, 100), reading(950, 600)) == (500_000, "/c/pod")
    assert host_load.throttled("cpu  1 2\n", "cpu  3 4\n") is None


@pytest.mark.parametrize("settings", [{"wait": "epoll"}, {"engine": "uring"}], ids=str)
def test_busy_poll_reaches_epoll_and_io_uring(trial, needs, settings):
    needs(settings.get("engine", "socket"))
    needs_linux(6, 9, "epoll and io_uring have their own busy polling")
    done = trial(busy_poll="20us", count=3, **settings)
    assert done.row["status"] == "ok"
    assert [role["features"]["busy_poll_in_wait"] for role in done.roles] == [True, True]
    spinning = trial(workload="rpc", flows=2, busy_poll="20us", count=3, **settings | {"wait": "spin"})
    assert "busy_poll_inactive" in codes(spinning.row)


def test_an_autotuned_buffer_is_stored_as_it_was_at_the_end(trial, lab):
    lab.b.run("sh", "-c", "echo 4096 16384 4194304 >/proc/sys/net/ipv4/tcp_rmem")
    lab.a.delay(Way(delay_ms=2))
    sender, receiver = across(trial, lab, workload="stream", count=40, sender={"send_buffer": 100_000}).roles
    grown = receiver["options"]["recv_buffer"]
    assert grown["effective"] > grown["initial"] == 16384 // 2
    assert sender["options"]["send_buffer"] == {"requested": 100_000, "effective": 100_000, "capped": False}


def test_an_io_uring_flood_keeps_its_order_when_the_send_buffer_fills(trial, lab, needs, roomy):
    needs("uring")
    lab.a.shape("100mbit", burst="4kb")
    sender = {"engine": "uring", "batch": 32, "send_buffer": 16_000}
    shape = {"workload": "flood", "size": 1000, "count": 1600, "recv_buffer": roomy, "drain": "30s"}
    # A veth pair queues each frame on the CPU that sent it, and the shaper sends from either CPU. Steering
    # must therefore act on the first hop, which ends at the bridge. Later hops then run on the same CPU.
    steer = f"mount -t sysfs sysfs /sys && echo 1 >/sys/class/net/data-{lab.a.number}/queues/rx-0/rps_cpus"
    subprocess.run([tool("unshare", "util-linux"), "--mount", "sh", "-c", steer], check=True)
    row = across(trial, lab, **shape, sender=sender).row
    assert went_well(row)
    assert counts(row, "sent", "reordered") == (1600, 0)


@pytest.mark.parametrize("settings", [{}, {"wait": "spin"}, {"flows": 4}], ids=str)
def test_a_batch_of_linked_datagrams_takes_one_call(trial, local, local_with, needs, tmp_path, settings):
    needs("uring")
    calls = tmp_path / "calls"
    host = local_with(launcher="standalone", prefix=[str(tool("strace")), "-f", "-o", str(calls)])
    shape = {"workload": "flood", "size": 64, "count": 128, "drain": "30s"}
    done = trial(on=Placement([host], [local]), **shape, sender={"engine": "uring", "batch": 32}, **settings)
    assert counts(done.row, "status", "received") == ("ok", 128)
    assert calls.read_text().count("io_uring_enter(") <= 16
