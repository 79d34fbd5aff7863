"""Real trials with a planted cause. One stall can rightly change a verdict, or outweigh the cause, so only an
idle machine is asked for the ranking. `make bench` counts how often the planted cause is the very first."""

import pytest

import socklab
from lab import Way
from lab.network import why_no_namespaces
from planted_causes import PLANTED, run_planted
from socklab.analysis.compare.contrasts import Side
from socklab.analysis.explain.causes import find_causes
from socklab.analysis.explain.observations import observations
from socklab.analysis.explain.signals import SIGNALS
from socklab.store import StoredRun

OF_A_BUSY_MACHINE = ("_cpu_wait", "_neighbours", "_steal")
#: On a busy machine the baseline has busy neighbours too, so this cause may not set the cases apart.
NEIGHBOUR = "busy neighbour"


def observed(run, case=None):
    stored = StoredRun.open(run.folder)
    case = case or stored.cases[0]
    return observations(Side(stored, case, [row for row in stored.rows if row["case"] == case]))


def readings(name, run, case=None):
    (signal,) = (each for each in SIGNALS if each.name == name)
    return [value for seen in observed(run, case) if (value := signal.read(seen)) is not None]


def causes_without_a_verdict(new, old):
    return {cause.name: cause for cause in find_causes(observed(new), observed(old), None, paired=False)}


def run_named(name, folder, **how):
    if "link" in PLANTED[name].shared and (why := why_no_namespaces()):
        pytest.skip(f"needs {why}")
    return run_planted(PLANTED[name], folder, **how)


# test_counters.py has the system calls, without a flood that takes both CPUs.
@pytest.mark.parametrize("name", [name for name in PLANTED if name not in (NEIGHBOUR, "system calls")])
def test_the_signal_of_the_planted_cause_sets_the_least_disturbed_trials_apart(name, tmp_path):
    run = run_named(name, tmp_path)
    good, bad = (readings(PLANTED[name].cause, run, case) for case in ("good", "bad"))
    assert max(bad) > 2 * min(good), repr(run.explain("bad"))


@pytest.mark.idle
@pytest.mark.parametrize("name", PLANTED)
def test_the_planted_cause_leads(name, tmp_path):
    planted, found = PLANTED[name], run_named(name, tmp_path).explain("bad")
    names = [
        each for each in found.table["name"] if each == planted.cause or not each.endswith(OF_A_BUSY_MACHINE)
    ]
    assert planted.cause in names[:3], repr(found)
    (cause,) = found.table[found.table["name"] == planted.cause].itertuples()
    assert cause.value > cause.against_value


def test_a_receiver_among_eight_busy_neighbours_waits_far_longer_than_it_runs(tmp_path, idle):
    """Time that a hypervisor steals from one trial counts as time that it ran."""
    receivers = observed(run_named(NEIGHBOUR, tmp_path, repetitions=2), "bad")
    waited_ns = [seen.own("receiver", "runnable_ns") for seen in receivers]
    ran_ns = [seen.own("receiver", "user_ns") + seen.own("receiver", "system_ns") for seen in receivers]
    assert max(waited_ns) > min(ran_ns) > 0
    if idle:
        assert sum(waited_ns) > 2 * sum(ran_ns)


def test_a_cpu_quota_between_two_runs(limited_cgroup, tmp_path, idle):
    enter = f'echo $$ >{limited_cgroup}/cgroup.procs && exec "$@"'
    inventory = tmp_path / "hosts.toml"
    inventory.write_text(f"[hosts.local]\nlauncher = 'standalone'\nprefix = ['sh', '-c', '{enter}', 'sh']\n")
    shape = {"count": 12, "warmup": 0, "receiver": {"work": "4ms"}, "repetitions": 3, "stall_timeout": "30s"}
    free = socklab.run(out=tmp_path, progress=False, **shape)
    limited = socklab.run(out=tmp_path, progress=False, hosts=inventory, **shape)
    found = limited.explain(against=free)
    assert max(readings("receiver_cpu_quota", limited)) > 2 * min(readings("receiver_cpu_quota", free))
    assert "host receiver.cpu_quota: " in repr(found)
    if idle:
        assert "receiver_cpu_quota" in causes_without_a_verdict(limited, free), repr(found)
        names = [name for name in found.table["name"] if not name.endswith((*OF_A_BUSY_MACHINE, "_cpu_time"))]
        assert names[0].endswith("_cpu_quota"), repr(found)


def test_ecn_marks_between_two_runs(lab, idle):
    lab.a.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/tcp_ecn")
    lab.a.delay(Way(delay_ms=4, mbit_per_s=50))
    shape = {"workload": "stream", "congestion": "reno", "warmup": "200ms", "duration": "300ms"}
    plain = socklab.run(repetitions=3, progress=False, **shape, **lab.placement)
    marks = lab.mark(lab.a, lab.b, every=10)
    marked = socklab.run(repetitions=3, progress=False, **shape, **lab.placement)
    cause = causes_without_a_verdict(marked, plain)["ecn_marks"]
    assert marks.packets and cause.value > 0.05 and not cause.against
    if idle:
        assert "ecn_marks" in list(marked.explain(against=plain).table["name"])
