"""Real trials with a planted cause. A busy machine adds causes of its own, so `make bench` counts how often
the planted one is the very first."""

import pytest

import socklab
from lab import Way
from lab.network import why_no_namespaces
from planted_causes import PLANTED, run_planted

OF_A_BUSY_MACHINE = ("_cpu_wait", "_neighbours", "_steal")
#: On a busy machine the baseline has busy neighbours too, so this cause may not set the cases apart.
NEIGHBOUR = "busy neighbour"
#: A flood's delivered rate then depends more on the scheduler than on the system calls, and may be higher.
NEED_AN_IDLE_MACHINE = (NEIGHBOUR, "system calls")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.idle] if name in NEED_AN_IDLE_MACHINE else [])
        for name in PLANTED
    ],
)
def test_the_planted_cause_leads(name, tmp_path):
    planted = PLANTED[name]
    if "link" in planted.shared and (why := why_no_namespaces()):
        pytest.skip(f"needs {why}")
    found = run_planted(planted, tmp_path).explain("bad")
    names = [
        each for each in found.table["name"] if each == planted.cause or not each.endswith(OF_A_BUSY_MACHINE)
    ]
    assert planted.cause in names[:3], repr(found)
    (cause,) = found.table[found.table["name"] == planted.cause].itertuples()
    assert cause.value > cause.against_value


def test_a_receiver_among_eight_busy_neighbours_waits_far_longer_than_it_runs(tmp_path):
    roles = run_planted(PLANTED[NEIGHBOUR], tmp_path, repetitions=2).roles
    counters = roles[(roles["case"] == "bad") & (roles["role"] == "receiver")]["own_counters"]
    waited_ns = sum(each["runnable_ns"] for each in counters)
    ran_ns = sum(each["user_ns"] + each["system_ns"] for each in counters)
    assert waited_ns > 2 * ran_ns > 0


def test_a_cpu_quota_between_two_runs(limited_cgroup, tmp_path):
    enter = f'echo $$ >{limited_cgroup}/cgroup.procs && exec "$@"'
    inventory = tmp_path / "hosts.toml"
    inventory.write_text(f"[hosts.local]\nlauncher = 'standalone'\nprefix = ['sh', '-c', '{enter}', 'sh']\n")
    shape = {"count": 12, "warmup": 0, "receiver": {"work": "4ms"}, "repetitions": 3, "stall_timeout": "30s"}
    free = socklab.run(out=tmp_path, progress=False, **shape)
    limited = socklab.run(out=tmp_path, progress=False, hosts=inventory, **shape)
    found = limited.explain(against=free)
    # A busy machine slows the free run too, and then the CPU time can be the only figure that is worse.
    names = [name for name in found.table["name"] if not name.endswith((*OF_A_BUSY_MACHINE, "_cpu_time"))]
    assert names[0].endswith("_cpu_quota"), repr(found)
    assert "host receiver.cpu_quota: " in repr(found)


def test_ecn_marks_between_two_runs(lab):
    lab.a.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/tcp_ecn")
    lab.a.delay(Way(delay_ms=4, mbit_per_s=50))
    shape = {"workload": "stream", "congestion": "reno", "warmup": "200ms", "duration": "300ms"}
    plain = socklab.run(repetitions=3, progress=False, **shape, **lab.placement)
    marks = lab.mark(lab.a, lab.b, every=10)
    found = socklab.run(repetitions=3, progress=False, **shape, **lab.placement).explain(against=plain)
    causes = found.table.set_index("name")
    assert marks.packets and causes["value"]["ecn_marks"] > 0.05 and not causes["against_value"]["ecn_marks"]
