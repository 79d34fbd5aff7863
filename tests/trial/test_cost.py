"""CPU time against planted work, and the arithmetic of the cost columns."""

import pytest

from lab.taps import codes, counts
from socklab.figures.cost import pages_per_cpu_unit

SHAPES = {
    "pingpong": {},
    "paced": {"rate": 200},
    "flood": {"rate": 200, "drain": "30s"},
    "stream": {"size": "128 KiB"},
    "rpc": {"threads": 2},
    "connect": {},
    "tiered": {},
}


@pytest.mark.parametrize(
    ("workload", "worker"),
    [*((workload, role) for workload in SHAPES for role in ("sender", "receiver")), ("tiered", "backend")],
)
def test_planted_work_is_in_the_cpu_time_of_its_role_alone(trial, workload, worker, idle):
    done = trial(workload=workload, count=10, **SHAPES[workload], **{worker: {"work": "4ms"}})
    row = done.row
    for role in (role["role"] for role in done.roles):
        if idle or role == worker:  # time that a hypervisor takes from a thread is charged to it
            assert (row[f"{role}_cpu_ns"] > 30e6) == (role == worker)
        assert row[f"{role}_cpu_per_message_ns"] == pytest.approx(row[f"{role}_cpu_ns"] / 10)
        cpus = row[f"{role}_host_cpus"]
        busiest_ns = max(thread["cpu_ns"] or 0 for thread in done.threads if thread["role"] == role)
        span_ns = max(row["elapsed_ns"], busiest_ns, row[f"{role}_cpu_ns"] / cpus)
        assert row[f"{role}_cpu_percent"] == pytest.approx(100 * row[f"{role}_cpu_ns"] / span_ns / cpus)
    payload = row["bytes_received"] + (0 if workload in ("flood", "stream") else row["bytes_sent"])
    assert row[f"{worker}_cpu_per_byte_ns"] == pytest.approx(row[f"{worker}_cpu_ns"] / payload)


def test_work_in_the_warm_up_is_no_cost(trial):
    row = trial(warmup="300ms", count=5, work="2ms").row
    assert 8e6 < row["receiver_cpu_ns"] < row["elapsed_ns"] + 40e6


def test_workers_are_in_the_receivers_cpu_time(trial):
    done = trial(workload="flood", rate=200, count=10, workers=2, work="4ms", drain="30s")
    assert (
        done.row["receiver_cpu_ns"]
        >= sum(t["cpu_ns"] or 0 for t in done.threads if t["kind"] == "worker")
        > 30e6
    )


def test_the_hosts_load_shows_a_busy_core(trial, local):
    row = trial(count=10, work="20ms").row
    assert row["receiver_host_busy_percent"] / 100 * row["receiver_host_cpus"] * row["elapsed_ns"] > 100e6
    assert row["receiver_host_busy_percent"] >= row["receiver_host_softirq_percent"] >= 0
    assert row["receiver_host_steal_percent"] >= 0
    assert row["receiver_host_interrupts"] > 0
    assert row["sender_context_switches"] >= 5  # a sender that stood still finds its reply waiting


@pytest.mark.parametrize(
    ("pages_per_s", "hosts", "published"),
    [
        (138.8, [(92.8, 2)], 0.748),
        (176.9, [(95.0, 2), (68.6, 2)], 0.541),
        (224.9, [(99.2, 2), (69.4, 2)], 0.667),
    ],
)
def test_the_studys_inputs_give_its_pages_per_cpu_unit(pages_per_s, hosts, published):
    assert round(pages_per_cpu_unit(pages_per_s, hosts), 3) == published


def test_tiers_make_their_calls_over_their_own_hop(trial):
    backend = {"calls": 3, "transport": "shm", "size": 500, "response_size": 2000, "work": "1ms"}
    done = trial(workload="tiered", count=20, work="2ms", backend=backend, verify=True)
    row = done.row
    assert counts(row, "status", "received", "backend_received", "path") == ("ok", 20, 60, "tcp")
    assert [(role["evidence"]["path"], role.get("answered")) for role in done.roles] == [
        ("tcp", None),
        ("tcp", 20),
        ("shm", 60),
    ]
    assert row["rtt_min_ns"] >= 2e6 + 3 * row["backend_rtt_min_ns"] >= 5e6
    # A CPU unit is one percent of one CPU, which is 10 ms in each second.
    units = (row["receiver_cpu_ns"] + row["backend_cpu_ns"]) / 10e6
    assert row["pages_per_cpu_unit"] == pytest.approx(20 / units)


def test_notes_say_when_cpu_time_could_be_misread(trial, local):
    assert codes(trial(workload="rpc", count=5).row) == {"cpu_shared_kernel"}
    assert "cpu_spinning" in codes(trial(workload="rpc", count=5, receiver={"wait": "spin"}).row)
    assert "spinners_outnumber_cores" in codes(trial(count=2, wait="spin", cpus=local.cpus[:1]).row)
    assert codes(trial(count=2, cpus=local.cpus[:1]).row) == set()


@pytest.mark.parametrize("count", [1, 3, 30])
def test_a_very_short_trial_never_uses_more_than_all_cpus(trial, count):
    row = trial(workload="flood", count=count, receiver={"wait": "spin"}).row
    assert all((row[f"{role}_cpu_percent"] or 0) <= 100 for role in ("sender", "receiver"))
