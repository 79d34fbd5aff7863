import re
from pathlib import Path

import pytest

import socklab
from socklab.scenario.loading import load_scenario
from socklab.scenario.toml_files import parse_toml

RATE = {"rate": {"better": "higher"}}
SERVER = {"command": "serve {port}"}


def scenario(metrics=RATE, command="measure", **keys):
    return socklab.Scenario(client={"command": command, "metrics": metrics}, **keys)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"command": False}, "needs a command"),
        ({"metrics": {}}, "needs a metric"),
        ({"metrics": {"rate": {}}}, "rate is empty"),
        ({"metrics": {"rate": "higher"}}, "needs a table"),
        ({"metrics": {"rate": {"unit": "us"}}}, "which way is better"),
        ({"metrics": {"rate": {"beter": "higher"}}}, "did you mean 'better'"),
        ({"metrics": {"p99.9": {"better": "lower"}}}, "use letters, digits"),
        ({"metrics": {"command": {"better": "lower"}}}, "choose another name"),
        ({"metrics": RATE | {"Rate": {"better": "higher"}}}, "two of them would be client_rate"),
        ({"metrics": {"t": {"better": "lower", "unit": "s"}, "t_ns": {"better": "lower"}}}, "client_t_ns"),
        ({"metrics": {"x": {"better": "lower", "regex": "("}}}, "not a regular expression"),
        ({"metrics": {"x": {"better": "lower", "regex": r"\d+"}}}, "has no group"),
        ({"metrics": {"x": {"better": "lower", "regex": "(1)", "json": "x"}}}, "both regex and json"),
        ({"metrics": {"x": {"better": "lower", "unit": "furlong"}}}, "not a known unit"),
        ({"metrics": {"x": {"better": "lower", "match": "last"}}}, "only with regex"),
        ({"sweep": {"client.metrics.rate.better": ["higher", "lower"]}}, "cases disagree"),
        ({"command": "measure {port}"}, "nothing listens there"),
        ({"proxy": {"command": "relay {target_port}"}}, "proxy.command: names {target_port}"),
        ({"workload": "rpc"}, "workload: cannot act"),
        *(({key: value}, f"{key}: cannot act") for key, value in (("size", 99), ("warmup", 1), ("count", 5))),
        ({"server": SERVER | {"protocol": "http", "request": "GET /"}}, "server.request: cannot act"),
        ({"receiver": {"cpus": [0]}}, "has no receiver"),
        ({"transport": "unix"}, "use tcp or udp"),
        ({"slice": "5ms"}, "a client cannot pause"),
        ({"budget": {"client_rat": "> 1"}}, "The [client] has client_rate."),
        ({"budget": {"client_rate": "< 5us"}}, "wrong unit"),
    ],
)
def test_a_mistake_is_refused(keys, cause):
    with pytest.raises(socklab.InputError, match=re.escape(cause)):
        scenario(**keys)


def test_a_client_needs_permission(tmp_path):
    with pytest.raises(socklab.InputError, match="sender: run as client: measure"):
        socklab.run(scenario(), out=tmp_path)


def test_the_command_shapes_the_id_and_the_metrics_do_not():
    def id_of(**keys):
        return scenario(**keys).cases()[0].id

    assert id_of() == id_of(metrics=RATE | {"p99": {"better": "lower"}}) != id_of(command="other")


def test_a_client_that_is_switched_off_leaves_the_case_as_it_was():
    ours = {"workload": "rpc", "server": SERVER | {"protocol": "http", "request": "GET /a"}}
    off, on = scenario(sweep={"client": [False, True]}, **ours).cases()
    assert off.id == socklab.Scenario(**ours).cases()[0].id
    assert (off.workload, on.workload, on.requests) == ("rpc", "client", None)


def test_one_key_of_a_metric_can_be_set_and_taken_back():
    first = scenario({"t": {"better": "lower", "regex": "(1)"}})
    changed = load_scenario(first, {"client.metrics.t.regex": False, "client.metrics.t.unit": "ms"})
    (printed,) = changed.cases()[0].client.printed
    assert (printed.regex, printed.json, printed.metric.column) == (None, "t", "client_t_ns")


def test_the_examples_of_the_manual_are_scenarios():
    page = (Path(__file__).parents[2] / "docs" / "clients.md").read_text("utf-8")
    examples = [socklab.Scenario(**parse_toml(text)) for text in re.findall(r"```toml\n(.*?)```", page, re.S)]
    assert [[case.warnings for case in each.cases()] for each in examples] == [[[], []], [[], []]]
