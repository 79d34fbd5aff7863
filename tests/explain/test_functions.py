"""The functions that `explain` names, and the flame graph, from simulated profiles with fixed seeds."""

import json
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import rc_context

import socklab
from known_profiles import MESSAGES, SYSTEM_CALL, profiled, program, sampled
from known_runs import LABELS, rounds, spread, stored, trial
from socklab.analysis.compare.contrasts import Side
from socklab.analysis.explain import stack_times
from socklab.analysis.explain.function_search import FunctionSearch
from socklab.analysis.explain.functions import first_function
from socklab.analysis.statistics import ALPHA
from socklab.cli import cli
from socklab.report.plots.encoding import encode
from socklab.store import StoredRun

BASE = program()
OWN = {"main;serve;handle;checksum": 500}
_RANDOM = f"main;serve;handle;new_id;getrandom;{SYSTEM_CALL};__x64_sys_getrandom_[k];get_random_bytes_[k]"
IN_KERNEL = {f"{_RANDOM};step{n}_[k]": 25 for n in range(20)}


def search(new, old, seed, repetitions=5, slowness=1, paired=True):
    random, names = np.random.default_rng(seed), sorted(new | old)
    sides = [
        pd.DataFrame(
            row | {"repetition": n} for n in range(repetitions) for row in sampled(random, own, slowness=slow)
        )
        for own, slow in ((new, slowness), (old, 1))
    ]
    times = [stack_times._times(side, names, [*range(repetitions)], "ns_per_message") for side in sides]
    both = stack_times.StackTimes("receiver", [*map(stack_times.frames_of, names)], *times)
    return sorted(FunctionSearch(both, ALPHA, paired=paired).search(), key=lambda found: -abs(found.ns))


def functions(out, new, old=BASE):
    return profiled(out, {"old": old, "new": new}).explain().to_json()["explanations"][0]["functions"]


@pytest.mark.parametrize(
    "design", [{}, {"repetitions": 2}, {"slowness": 1.4}, {"slowness": 1.4, "paired": False}], ids=str
)
def test_equal_programs_name_no_function_at_any_speed(design):
    assert sum(not search(BASE, BASE, seed, **design) for seed in range(20)) >= 19


@pytest.mark.parametrize("design", [{}, {"slowness": 1.3, "paired": False}], ids=str)
@pytest.mark.parametrize(("added", "name"), [(OWN, "checksum"), (IN_KERNEL, "get_random_bytes_[k]")])
def test_a_function_that_adds_5_percent_comes_first_with_its_cost(added, name, design):
    found = [search(BASE | added, BASE, seed, **design)[:1] for seed in range(20)]
    assert (
        sum(each.part.function == name and abs(each.ns - 500) < 500 / 3 for own in found for each in own)
        >= 19
    )


def test_a_function_in_the_kernel_has_its_system_call_and_its_callers(tmp_path):
    (found,) = functions(tmp_path, BASE | IN_KERNEL)
    assert (found["role"], found["system_call"]) == ("receiver", "getrandom")
    assert found["callers"] == ["handle", "new_id", "getrandom"]
    assert found["ci_low"] < 500 < found["ci_high"]
    assert "more a message in the kernel's get_random_bytes and what it calls (95% interval" in found["text"]
    assert found["text"].endswith("It had no samples before.")


def test_two_functions_are_named_apart_and_their_callers_are_not(tmp_path):
    found = functions(tmp_path, BASE | {"main;serve;handle;log": 1500, "main;serve;handle;parse": 3800})
    assert [each["function"] for each in found] == ["parse", "log"]
    assert [each["ns_per_message"] for each in found] == pytest.approx([3000, 1500], rel=0.2)


def test_a_function_that_is_gone_has_a_negative_difference(tmp_path):
    (found,) = functions(tmp_path, BASE, BASE | OWN)
    assert found["function"] == "checksum"
    assert found["ci_low"] < -500 < found["ci_high"] < 0
    assert found["text"].endswith("It has no samples now.")


def test_paths_with_little_in_common_are_both_named(tmp_path):
    tcp, unix = ({f"main;{name};wake": 12_000, "main;parse": 60} for name in ("tcp", "unix"))
    found = {each["function"]: each["ns_per_message"] for each in functions(tmp_path, unix, tcp)}
    assert found == pytest.approx({"tcp": -12_000, "unix": 12_000}, rel=0.15)


def test_a_call_that_is_made_twice_is_not_taken_for_a_slower_machine(tmp_path):
    found = functions(tmp_path, {stack: ns * (1 + ("write" in stack)) for stack, ns in BASE.items()})
    assert [each["system_call"] for each in found] == ["write"]


def test_between_runs_a_function_that_takes_most_of_the_time_is_not_the_measure_of_speed(tmp_path):
    old, new = (
        profiled(tmp_path / str(ns), {"a": BASE | {"main;work": ns}}, seed=ns) for ns in (90_000, 180_000)
    )
    assert list(new.explain(against=old).functions["function"]) == ["work"]


def test_a_slower_machine_is_said_to_be_one(tmp_path):
    old, new = (profiled(tmp_path / str(n), {"a": BASE}, seed=n, slowness=n) for n in (1, 2))
    (found,) = new.explain(against=old).to_json()["explanations"]
    assert found["functions"] == []
    assert any("as on a machine of another speed" in note for note in found["notes"])


def of_clients(out, new):
    random, trials = np.random.default_rng(0), []
    for repetition in range(5):
        for case, stacks in {"old": BASE, "new": new}.items():
            trials.append(trial(case, repetition, spread(10_000, 100), profile=True))
            trials[-1].stacks = [row | {"ns_per_message": None} for row in sampled(random, stacks, "sender")]
    return socklab.Run(stored(out, trials)).explain().to_json()["explanations"][0]


def test_a_clients_function_is_named_with_its_time_in_a_trial(tmp_path):
    (found,) = of_clients(tmp_path, BASE | {"main;checksum": 2000})["functions"]
    assert (found["function"], found["ns_per_message"]) == ("checksum", None)
    assert found["ns_per_trial"] == pytest.approx(2000 * MESSAGES, rel=0.2)
    assert "more a trial in checksum" in found["text"]


def test_a_client_that_only_makes_more_requests_has_no_function_named(tmp_path):
    found = of_clients(tmp_path, {stack: 2 * ns for stack, ns in BASE.items()})
    assert found["functions"] == []
    assert any("another number of requests" in note for note in found["notes"])


def test_a_trial_without_a_sample_counts_in_every_mean(tmp_path):
    trials = [trial("a", repetition, spread(10_000, 100), profile=True) for repetition in range(5)]
    for each in trials[:2]:
        each.stacks = [{"role": "receiver", "stack": "f", "samples": 1, "ns": 1e6, "ns_per_message": 500.0}]
    run = socklab.Run(stored(tmp_path, trials))
    assert run.profile().set_index("function")["self_ns_per_message"]["f"] == 200
    assert run.plot("flame").axes[0].get_xlim() == (0, 200)
    opened = StoredRun.open(run.folder)
    (times,) = stack_times.stack_times([Side(opened, "a", opened.rows)] * 2)
    assert times.new.ns.tolist() == [[500, 500, 0, 0, 0]]


def test_a_profile_on_one_side_names_nothing(tmp_path):
    old = stored(tmp_path / "old", rounds("a", 10_000))
    explained = profiled(tmp_path / "new", {"a": BASE}).explain(against=old.folder)
    assert explained.functions.empty
    assert "Only one of the two has a profile" in repr(explained)


def test_a_failed_gate_carries_the_function_that_grew(tmp_path):
    run = profiled(tmp_path, {"old": BASE, "new": BASE | {"main;checksum": 5000}})
    sentence = first_function(StoredRun.open(run), "new", "old")
    assert "more a message in checksum" in sentence
    assert first_function(StoredRun.open(run), "old", "new") is None
    with pytest.raises(socklab.BudgetError) as failure:
        run.require(rtt_p50="< 1.1x baseline")
    assert sentence in " ".join(str(failure.value).split())


def test_names_stay_text(tmp_path):
    names = [name.replace(";", "") for name in (*LABELS, "\x1b[2J")]
    run = profiled(tmp_path, {"old": BASE, "new": BASE | {f"main;{name}": 9000 for name in names}})
    printed, as_json = (
        CliRunner().invoke(cli, ["explain", str(run.folder), *x]).output for x in ([], ["--json"])
    )
    assert {each["function"] for each in json.loads(as_json)["explanations"][0]["functions"]} == set(names)
    assert "\x1b" not in printed
    assert "<script>" not in run.explain()._repr_html_()
    with rc_context({"svg.fonttype": "none"}):
        picture = ElementTree.fromstring(encode(run.plot("flame"), "svg"))
    assert {"$x_$", "=1+1"} <= set(picture.itertext())
    assert not [element for element in picture.iter() if element.tag.endswith("script")]


def test_the_flame_graph_gives_a_new_function_its_width_and_the_warmest_colour(tmp_path):
    ax = profiled(tmp_path, {"old": BASE, "new": BASE | {"main;checksum": 5000}}).plot("flame").axes[0]
    (boxes,) = ax.collections
    warmth = boxes.get_facecolor()[:, 0] - boxes.get_facecolor()[:, 2]
    box = boxes.get_paths()[warmth.argmax()].get_extents()
    assert (box.y0, box.width) == (2, pytest.approx(5000, rel=0.15))
    assert {"receiver", "main", "checksum"} <= {text.get_text() for text in ax.texts}


def test_a_name_in_the_flame_graph_ends_before_its_neighbour(tmp_path):
    stacks = {f"main;{letter}_function_whose_name_is_longer_than_its_box": 5000 for letter in "abcde"}
    figure = profiled(tmp_path, {"old": stacks, "new": stacks}).plot("flame")
    figure.draw_without_rendering()
    names = [text.get_window_extent() for text in figure.axes[0].texts if "_function" in text.get_text()]
    assert len(names) == 5 and all(left.x1 < right.x0 for left, right in pairwise(names))


def test_a_flame_graph_needs_a_profile(tmp_path):
    with pytest.raises(socklab.InputError, match="needs a case with profile = true"):
        socklab.Run(stored(tmp_path, rounds("a", 1000))).plot("flame")
