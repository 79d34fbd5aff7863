"""What each [[flow]] is given, and which flows are refused."""

import tomllib

import pytest

from socklab import Scenario
from socklab.errors import InputError
from socklab.runner.permission import actions
from socklab.scenario.loading import load_scenario
from socklab.scenario.writing import to_toml
from socklab.trial.flows import start_offsets_ns

PROBE = {"label": "probe", "workload": "paced", "transport": "udp", "rate": "100/s"}
FLOWS = [{"label": "old"}, {"label": "New one", "congestion": "bbr", "start": "3s", "stop": 7}, PROBE]
LINK = {"rtt": "40ms", "rate": "10 Mbit/s"}


def only(**keys):
    (case,) = Scenario(**{"flow": FLOWS} | keys).cases()
    return case


def of_flows(case, name, role="sender"):
    return [getattr(flow.case.settings(role), name) for flow in case.flows]


def test_a_flow_takes_from_the_top_level_what_acts_on_it():
    case = only(**{"sender.congestion": "reno"})
    assert of_flows(case, "congestion") == ["reno", "bbr", None]
    assert of_flows(case, "workload") == ["stream", "stream", "paced"]
    assert of_flows(case, "duration_ns") == [10e9, 4e9, 10e9]
    assert of_flows(case, "warmup_ns") == [0, 0, 0]
    assert not any(of_flows(case, "auto_warmup"))
    assert not case.warnings


def test_only_the_flows_that_are_there_from_the_beginning_warm_up():
    assert of_flows(only(warmup="1s"), "warmup_ns") == [1e9, 0, 1e9]


def test_the_top_level_need_not_be_able_to_run_by_itself():
    case = only(workload="paced", flow=[{"rate": 10}, {"rate": 20}])
    assert [flow.label for flow in case.flows] == ["flow1", "flow2"]
    assert of_flows(case, "rate") == [10, 20]


def test_a_row_claims_no_setting_that_only_some_flows_have():
    row = only(flow=FLOWS[1:]).columns()
    assert (row["congestion"], row["transport"], row["flow_new_one_congestion"]) == (None, None, "bbr")
    assert (row["duration_ns"], row["flow_new_one_start_ns"]) == (10e9, 3e9)
    assert only(congestion="reno").columns()["congestion"] == "reno"


def test_keys_of_flows_are_swept_and_each_shapes_the_id():
    sweep = {"start": [1, 2], "stop": [8, 9], "rtt": ["1ms", "2ms"], "congestion": ["reno", "bbr"]}
    sweep = {f"flow.old.{key}": values for key, values in sweep.items()} | {
        "flow.probe.enabled": [True, False]
    }
    cases = Scenario(flow=FLOWS, link=LINK, sweep=sweep).cases()
    assert len({case.id for case in cases}) == 32
    assert list(cases[-1].swept.values()) == ["bbr", 2e6, 2e9, 9e9, False]
    assert [flow.label for flow in cases[-1].flows] == ["old", "New one"]


def test_a_key_that_is_set_changes_one_flow_and_survives_the_stored_copy():
    scenario = load_scenario(Scenario(flow=FLOWS), {"flow.New-One.start": "5s"})
    stored = Scenario(**tomllib.loads(to_toml(scenario.without_secrets())))
    for each in (scenario, stored):
        starts = [(flow.label, flow.start_ns) for flow in each.cases()[0].flows]
        assert starts == [("old", 0), ("New one", 5e9), ("probe", 0)]


def test_a_case_adds_flows_and_changes_those_of_the_top_level():
    rows = [{"label": "alone"}, {"label": "more", "flow": [{"label": "x"}, {"label": "probe", "rate": 5}]}]
    alone, more = Scenario(flow=[PROBE], case=rows).cases()
    assert (of_flows(alone, "rate"), of_flows(more, "rate")) == ([100], [5, None])


def test_a_background_is_one_more_flow():
    on, off = Scenario(flow=[PROBE], background={"flows": 3}, sweep={"background": [True, False]}).cases()
    assert [flow.label for flow in on.flows] == ["probe", "background"]
    assert of_flows(on, "flows") == [1, 3]
    assert [flow.label for flow in off.flows] == ["probe"]


def test_a_flow_needs_the_permission_that_its_keys_need():
    case = only(flow=[PROBE, {"label": "b", "sender": {"preload": "/x.so"}}], setup="true")
    asked = actions([case])["commands"]
    assert [line for line in asked if "flow" in line] == [line for line in asked if "/x.so" in line] != []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"flow": []}, "holds no flow"),
        ({"flow": {"label": "a"}}, "double brackets"),
        ({"flow": [{}] * 33}, "limit of 32"),
        ({"flow": [{"label": "a b"}, {"label": "A-b"}]}, "two flows are labelled"),
        ({"flow": [{"label": "a.b"}]}, "cannot be part of a key"),
        ({"flow": [{"label": "link"}]}, "another part"),
        ({"flow": [{"strat": 1}]}, r"flow\[1\].strat.*start"),
        ({"flow": [{"duration": 1}]}, "top level"),
        ({"flow": [{"enabled": False}]}, "no flow is enabled"),
        ({"flow": [{"start": 2, "stop": 1}]}, "flow.flow1.start.*not before the stop"),
        ({"flow": [{"start": 10}]}, "raise duration"),
        ({"duration": 5}, "flow.new_one.stop.*past the duration"),
        ({"flow": [{"rtt": "5ms"}]}, "only on a private link"),
        ({"flow": [{"rtt": "5ms"}], "link": LINK | {"jitter": "9ms"}}, "flow.flow1.rtt.*jitter"),
        ({"flow": [{}, {"workload": "paced"}]}, "in flow flow2, paced needs a rate"),
        ({"flow": [{}, {"transport": "udp"}]}, "flow.flow2.transport"),
        ({"flow": [{}, {"transport": "unix"}], "link": LINK}, "would not use it"),
        ({"flow": [{}, {"workload": "tiered"}]}, "more than two ends"),
        ({"flow": [PROBE | {"congestion": "bbr"}]}, "flow.probe.congestion.*cannot act"),
        ({"flow": [PROBE], "congestion": "bbr"}, "congestion.*cannot act"),
        ({"flow": FLOWS[1:2], "congestion": "reno"}, "every flow has its own value"),
        ({"sweep": {"flow.prob.rate": [1, 2]}}, "no flow has this label.*probe"),
        ({"search": {"min_rate": 5}}, "each flow has its own"),
        ({"port": 5001}, "another flow listens there"),
        ({"count": 5}, "by the clock"),
        ({"pattern": "pairs"}, "one pair of hosts"),
        ({"tool": "iperf3"}, "cannot run as a flow"),
        ({"profile": True}, "cannot be profiled"),
        ({"slice": "5ms"}, "unbroken time"),
        ({"server": {"command": "true", "protocol": "echo"}}, r"with a \[server\]"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(InputError, match=message):
        only(**keys)


def test_rounds_differ_in_their_starts_and_the_seed_repeats_them():
    case = only(link=LINK)
    rounds = [tuple(start_offsets_ns(case.for_trial(seed))) for seed in range(50)]
    assert len(set(rounds)) == 50
    assert rounds[7] == tuple(start_offsets_ns(case.for_trial(7)))
    assert all(
        min(old, probe) == 0 and 0 <= new < 100e6 and old + probe < 100e6 for old, new, probe in rounds
    )
    assert len({new for _, new, _ in rounds}) == 50
