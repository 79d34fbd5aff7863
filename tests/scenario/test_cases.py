import copy
import pickle

import numpy as np
import pytest

from socklab import InputError, Scenario
from socklab.scenario.budget import parse_budget
from socklab.scenario.loading import load_scenario
from socklab.settings import ROLES


def only(**keys):
    (case,) = Scenario(**keys).cases()
    return case


def names(scenario):
    return [case.name for case in scenario.cases()]


def test_rows_are_crossed_with_the_sweep_and_named_by_label_then_sorted_keys():
    scenario = Scenario(
        sweep={"transport": ["udp", "tcp"], "size": np.array([64, 128])},
        case=[
            {"label": "polling", "wait": "spin"},
            {"label": "big", "size": "1 KiB"},
            {"wait": "epoll", "size": 64},
        ],
        exclude=[{"label": "polling", "transport": "udp"}, {"wait": "epoll", "transport": "tcp"}],
    )
    assert names(scenario) == [
        "polling size=64 transport=tcp",
        "polling size=128 transport=tcp",
        "big transport=udp",
        "big transport=tcp",
        "size=64 transport=udp wait=epoll",
    ]


def test_a_combination_that_cannot_run_can_be_excluded_by_a_default():
    sweep = {"workload": ["pingpong", "paced"]}
    with pytest.raises(InputError, match="workload=paced"):
        Scenario(sweep=sweep)
    assert names(Scenario(sweep=sweep, exclude={"workload": "paced", "wait": "block"})) == [
        "workload=pingpong"
    ]


def test_defaults_follow_the_workload():
    assert [
        (resolved["transport"], resolved["size"])
        for workload in ("pingpong", "flood", "stream")
        for resolved in [only(workload=workload).resolved("sender")]
    ] == [("tcp", 64), ("udp", 1024), ("tcp", 65536)]
    resolved = only(workload="rpc", size=100, sender={"threads": 3}).resolved("receiver")
    assert (resolved["response_size"], resolved["flows"], resolved["threads"]) == (100, 3, 1)
    assert only(transport="shm").columns()["engine"] == "ring"


def test_work_is_the_receivers_unless_set_for_a_role():
    case = only(workload="tiered", work="5us", backend={"work": "1us"})
    assert [case.resolved(role)["work_ns"] for role in ROLES] == [0, 5000, 1000]
    assert (case.columns()["work_ns"], case.columns()["backend_work_ns"]) == (5000, 1000)


def test_the_backend_has_its_own_hop():
    case = only(workload="tiered", size=256, port=5000, backend={"transport": "unix", "calls": 3})
    front, backend = case.resolved("receiver"), case.resolved("backend")
    assert (front["transport"], front["port"], front["calls"]) == ("tcp", 5000, 3)
    assert (backend["transport"], backend["port"], backend["size"]) == ("unix", 0, 256)


def test_a_bit_rate_counts_payload():
    assert only(workload="flood", size=1000, rate="80 Mbps").resolved("sender")["rate"] == 10_000


def test_a_case_ends_by_duration_or_by_count():
    timed, counted = Scenario(duration=2, case=[{"label": "a"}, {"label": "b", "count": 5}]).cases()
    assert [(c.columns()["duration_ns"], c.columns()["count"]) for c in (timed, counted)] == [
        (2e9, None),
        (None, 5),
    ]


def test_a_background_lasts_as_long_as_its_probe_and_can_be_switched_off():
    background = {"workload": "flood", "receiver": {"batch": 8}}
    idle, loaded = Scenario(duration=3, background=background, sweep={"background": [False, True]}).cases()
    assert (idle.name, idle.background, idle.id) == ("background=false", None, only().id)
    assert loaded.background.resolved("sender")["duration_ns"] == 3e9
    assert loaded.columns()["background_receiver_batch"] == 8
    assert loaded.id != idle.id
    assert not idle.warnings


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"rate": 1000}, "rate: cannot act.*paced, flood or stream"),
        ({"threads": 2}, "threads: cannot act"),
        ({"spin_time": "1us"}, "spin_time: cannot act.*hybrid"),
        ({"sweep": {"gso": [False, True]}}, "gso: cannot act"),
        ({"transport": "udp", "nodelay": False}, "nodelay: cannot act"),
        ({"transport": "shm", "engine": "uring"}, "engine: cannot act"),
        ({"workload": "flood", "receiver": {"gso": True}}, "receiver.gso: cannot act.*sender"),
        ({"workload": "stream", "depth": 2}, "depth: cannot act"),
        ({"workload": "stream", "max_samples": 5}, "max_samples: cannot act"),
        ({"engine": "uring", "multishot": False, "ring_buffers": 8}, "ring_buffers: cannot act"),
        ({"backend": {"calls": 2}}, "backend.calls: cannot act.*tiered"),
        ({"work": "1us", "receiver": {"work": "2us"}}, "work: cannot act.*own value"),
        ({"workload": "stream", "background": {"flows": 2}}, "background.flows: cannot act"),
        ({"background": {"batch": 5}}, "background.batch: cannot act"),
        ({"case": [{"sqpoll": True}, {"sqpoll": True, "engine": "uring"}]}, r"case\[1\].sqpoll: cannot act"),
        ({"background": {"workload": "rpc"}}, "background.workload"),
        ({"background": True}, "no settings"),
        ({"workload": "paced"}, "needs a rate"),
        ({"workload": "flood", "transport": "tcp"}, "use udp"),
        ({"workload": "flood", "size": 16}, "24 B"),
        ({"workload": "connect", "wait": "spin"}, "use block"),
        ({"workload": "tiered", "backend": {"transport": "udp"}}, "backend.transport"),
        ({"workload": "rpc", "threads": 4, "flows": 2}, "a flow each"),
        ({"workload": "stream", "skip_copy": True, "verify": True}, "cannot be verified"),
        ({"workload": "flood", "multicast": "10.0.0.1"}, "not a multicast group"),
        ({"transport": "udp", "size": "64 KiB"}, "65507"),
        ({"duration": 1, "count": 5}, "keep one"),
        ({"cpus": [0, 0]}, "only once"),
        ({"case": [{"label": "a"}, {"label": "a", "size": 99}]}, "two cases are named 'a'"),
        ({"case": [{"label": "\x1b[31m"}]}, "printable"),
        ({"exclude": [{"size": 64}]}, "every case"),
        ({"baseline": {"transport": "udp"}}, "fits no case"),
        ({"time_budget": "1min"}, "only with precision"),
        ({"time_budget": "1min", "budget": {"lost": "< 1"}, "repetitions": 3}, "neither repetitions"),
        ({"plots": ["pie"]}, "plots"),
        ({"search": {}, "budget": {"lost": "== 0"}}, "only paced, flood and stream"),
        ({"workload": "flood", "search": {}}, "needs a .budget."),
        ({"workload": "flood", "search": {}, "rate": 5}, "what .search. varies"),
        ({"workload": "flood", "search": {"max_rate": 5}, "budget": {"lost": "== 0"}}, "not below"),
    ],
)
def test_what_cannot_act_or_cannot_run_is_refused(keys, told):
    with pytest.raises(InputError, match=told):
        Scenario(**keys)


def test_a_setting_that_acts_on_some_cases_is_reported_on_the_others():
    udp, tcp = Scenario(nodelay=False, sweep={"transport": ["udp", "tcp"]}).cases()
    assert (tcp.warnings, tcp.columns()["nodelay"]) == ([], False)
    assert "nodelay = false was not applied" in udp.warnings[0]["cause"]
    assert udp.id == only(transport="udp").id


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        (None, ["size=64 transport=udp"] * 4),
        ("SIZE=99 transport=tcp", ["size=99 transport=tcp"] * 4),
        ({"transport": "TCP"}, ["size=64 transport=tcp", "size=99 transport=tcp"] * 2),
    ],
)
def test_each_case_has_a_baseline(baseline, expected):
    scenario = Scenario(baseline=baseline, sweep={"transport": ["udp", "tcp"], "size": [64, 99]})
    assert [case.baseline for case in scenario.cases()] == expected


def test_each_test_of_the_rdma_study_is_compared_with_itself_over_tcp():
    cases = {case.name: case for case in load_scenario("rdma-vs-tcp").cases()}
    smc = cases["null RPC transport=smc"]
    assert smc.baseline == "null RPC transport=tcp"
    assert [case.reference["messages_per_s"] for case in (cases[smc.baseline], smc)] == [21_310, 28_860]


def test_an_override_fixes_a_key_for_every_case_also_a_swept_one():
    scenario = Scenario(
        duration=5,
        baseline={"size": 99, "wait": "spin"},
        sweep={"size": [64, 99]},
        case=[{"wait": "block", "tos": 1}, {"wait": "spin", "tos": 1}, {"wait": "spin", "tos": 2}],
    )
    cases = load_scenario(scenario, {"Size": "256", "count": "10", "tos": 8}).cases()
    assert [(case.name, case.baseline) for case in cases] == [
        ("wait=block", "wait=spin"),
        ("wait=spin", "wait=spin"),
    ]
    assert {
        tuple(case.columns()[key] for key in ("size", "count", "duration_ns", "tos")) for case in cases
    } == {(256, 10, None, 8)}


def test_a_changed_copy_has_its_own_cases():
    assert Scenario(size=64).model_copy(update={"size": "1 KiB"}).cases()[0].columns()["size"] == 1024


def test_case_ids_are_pinned_since_histories_depend_on_them():
    assert only().id == "eb99f63e9b1a"
    assert only(background={"workload": "flood", "receiver": {"gro": True}}).id == "5db6381c4adc"


def test_a_case_id_follows_the_traffic_and_not_the_wording():
    spin = only(wait="spin", size=1024)
    same = [
        only(sender={"wait": "spin"}, receiver={"wait": "spin"}, size="1 KiB", response_size=1024),
        only(wait="spin", size=1024, count=7, warmup=0, repetitions=1, port=9, case={"label": "x"}),
        Scenario(wait="spin", sweep={"size": [64, 1024]}).cases()[1],
    ]
    assert {case.id for case in same} == {spin.id}
    assert len({spin.id, spin.replace(size=1025).id, spin.replace(sender={"wait": "block"}).id}) == 3


def test_a_copy_of_a_scenario_keeps_its_tables():
    scenario = Scenario(server={"protocol": "echo", "command": "s"}, background={"sender": {"tos": 8}})
    for same in (copy.deepcopy(scenario), pickle.loads(pickle.dumps(scenario))):
        assert same.cases()[0].server.command == "s" and same.cases()[0].id == scenario.cases()[0].id


@pytest.mark.parametrize(
    ("metric", "text", "limit", "relative"),
    [
        ("rtt_p99", "< 50us", 50_000, False),
        ("messages_per_s", "≥100k/s", 100_000, False),
        ("goodput", "> 1 Gbit/s", 1e9, False),
        ("loss_ratio", "< 0.1%", 0.001, False),
        ("sender_cpu_percent", "< 50%", 50, False),
        ("sender_cpu_per_byte", "< 0.25ns", 0.25, False),
        ("lost", "= 0", 0, False),
        ("rtt_p50_ns", "< 1.1x baseline", 1.1, True),
        ("goodput", ">= 90% of baseline", 0.9, True),
        ("rtt_p50", "<= Baseline", 1, True),
    ],
)
def test_a_budget_is_read_in_its_metrics_unit(metric, text, limit, relative):
    budget = parse_budget(metric, text)
    assert (budget.limit, budget.relative) == (limit, relative)
    assert budget.allows(limit) == ("=" in budget.operator)


@pytest.mark.parametrize(
    ("metric", "text"),
    [
        ("rtt_p99", "50us"),
        ("rtt_p99", "< 50"),
        ("rtt_p99", "< 5MB"),
        ("rtt_p98", "< 5us"),
        ("jitter", "< 5us"),
        ("goodput", "> 100k/s"),
        ("loss_ratio", "< 5"),
    ],
)
def test_a_budget_with_an_unknown_metric_or_a_wrong_unit_is_refused(metric, text):
    with pytest.raises(InputError, match=f"budget.{metric}"):
        Scenario(budget={metric: text})
