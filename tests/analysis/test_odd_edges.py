"""The first sentence names what was planted among the edges, and nothing else."""

import re

import numpy as np
import pytest

from known_racks import both_ways, into, one_way, out_of, rack, trials_of
from socklab.analysis.summary import Summary
from socklab.report.edge_answer import edge_answer


def said(seed=0, **planted):
    (sentence,) = edge_answer(Summary(rack(seed, **planted)))
    return sentence


def planted_at_random(seed):
    a, b = (f"h{n}" for n in np.random.default_rng(seed).choice(range(1, 17), 2, replace=False))
    size = r"[\d.]+× slower"
    return [
        ({}, "all 240 edges among the 16 hosts are alike"),
        ({"slow": one_way(a, b, 3)}, f"the direction from {a} to {b} is {size}"),
        ({"slow": both_ways(a, b, 3)}, f"the link between ({a} and {b}|{b} and {a}) is {size} both ways"),
        ({"slow": into(a, 2)}, f"everything into {a} is {size}"),
        ({"loss": into(a, 0.01, 0), "workload": "flood"}, f"host {a} loses (1|0.9.)% of what it receives"),
    ][seed % 5]


@pytest.mark.parametrize("pattern", ["permutation", "incast", "all-to-all"])
def test_it_is_right_in_noisy_runs(pattern):
    wrong = []
    for seed in range(20):
        planted, expected = planted_at_random(seed)
        if not re.fullmatch(f"{expected}[^;]*", text := said(seed, pattern=pattern, noise=0.12, **planted)):
            wrong.append((seed, text))
    assert len(wrong) <= 1, wrong


def test_a_slow_pair_is_in_doubt_only_if_its_directions_ran_at_once():
    for pattern, doubted in (("all-to-all", True), ("pairs", False)):
        text = said(hosts=5, pattern=pattern, slow=both_ways("h1", "h3", 10))
        assert ("both ways" in text, "may have slowed the other" in text) == (True, doubted)


@pytest.mark.parametrize(("hosts", "repetitions"), [(2, 3), (3, 3), (4, 2), (6, 5)])
def test_small_racks_raise_few_false_alarms_and_show_a_gross_fault(hosts, repetitions):
    size = {"hosts": hosts, "repetitions": repetitions, "workload": "pingpong"}
    assert sum("are alike" not in said(seed, **size) for seed in range(40)) <= 2
    assert said(slow=one_way("h2", "h1", 10), **size).startswith("the direction from h2 to h1 is")


@pytest.mark.parametrize(
    ("planted", "text"),
    [
        (
            {"slow": into("h3", 10), "pattern": "pairs"},
            "everything into h3 is 10× slower (500 Mbit/s against 5.00 Gbit/s)",
        ),
        (
            {"slow": out_of("h3", 4), "pattern": "pairs"},
            "everything out of h3 is 4× slower (1.25 Gbit/s against 5.00 Gbit/s)",
        ),
        ({"slow": lambda a, b: 5 if "h3" in (a, b) else 1, "hosts": 3}, "everything to and from h3 is"),
        ({"loss": into("h6", 0.01, 0)}, "everything into h6 loses packets ("),
        (
            {"loss": out_of("h6", 0.2, 0), "workload": "flood"},
            "host h6 loses 20% of what it sends (the others lose nothing)",
        ),
        (
            {"loss": into("h6", 0.05, 0.001), "workload": "flood"},
            "host h6 loses 5% of what it receives (the others lose 0.1%)",
        ),
        (
            {"loss": into("h6", 0.2, 0), "workload": "flood", "pattern": "multicast"},
            "host h6 loses 20% of what it receives",
        ),
        ({"slow": out_of("h6", 3), "pattern": "one incast"}, "the direction from h6 to h1 is"),
    ],
)
def test_the_words_for_each_fault(planted, text):
    assert said(noise=0, stalls=0, **planted).startswith(text)


def test_the_retransmits_of_an_incast_are_no_fault():
    assert "are alike" in said(pattern="incast", loss=into("h6", 0.01, 0))


def test_two_faults_are_both_named():
    text = said(slow=lambda a, b: into("h3", 10)(a, b) * both_ways("h5", "h9", 4)(a, b))
    assert re.fullmatch("everything into h3 is [^;]*; the link between h5 and h9 is [^;]*", text)


def test_a_sender_that_gains_from_the_slow_edges_of_its_step_blames_nobody_else():
    assert ";" not in said(hosts=6, slow=lambda a, b: 50 if "h3" in (a, b) else 1)


def test_edges_that_differ_without_a_culprit_are_not_called_alike():
    across = said(slow=lambda a, b: 4 if (int(a[1:]) <= 8) != (int(b[1:]) <= 8) else 1)
    assert "alike" not in across
    assert "differ" in across
    lossy = said(workload="flood", loss=lambda a, b: 0.01 * ((int(a[1:]) <= 8) != (int(b[1:]) <= 8)))
    assert "alike" not in lossy


def test_a_very_noisy_run_says_what_it_could_have_missed():
    assert "noise could hide one that is up to" in said(noise=0.45)
    assert "noise" not in said(noise=0.05)


def test_a_stall_is_no_fault_and_one_trial_says_that_it_cannot_tell():
    trials = trials_of(stalls=0)
    for one in trials[:2]:
        one.edges[7]["goodput_bps"] /= 10
    assert "are alike" in said(trials=trials)
    assert said(repetitions=1, stalls=0, slow=into("h3", 10)).endswith("may mistake a stall for one")


@pytest.mark.parametrize(
    ("failed", "text"),
    [
        (lambda a, b, *_: "h4" in (a, b), "host h4 was down or cut off; the 210 measured edges are alike"),
        (lambda a, b, *_: {"h4", "h7"} & {a, b}, "hosts h4 and h7 were down or cut off; the 182 measured"),
        (
            lambda a, b, *when: "h4" in (a, b) and when >= (1, 5),
            "host h4 was down or cut off for part of the run;",
        ),
        (lambda a, b, n, _: "h4" in (a, b) and n == 0, "host h4 was down or cut off for part of the run;"),
        (lambda a, b, n, _: n == 2, "all 240 edges among the 16 hosts are alike"),
        (lambda a, b, *when: when == (2, 14), "all 240 edges among the 16 hosts are alike"),
        (lambda a, b, *_: b == "h4", "everything into h4 failed;"),
        (lambda a, b, *_: {a, b} == {"h1", "h2"}, "the link between h1 and h2 failed;"),
        (
            lambda a, b, n, _: (a, b, n) == ("h1", "h2", 2),
            "the direction from h1 to h2 failed in some trials;",
        ),
    ],
)
def test_failed_edges_are_named_by_their_place(failed, text):
    assert said(failed=failed).startswith(text)


def test_a_slow_host_is_found_beside_one_that_is_down():
    text = said(failed=lambda a, b, *_: "h4" in (a, b), slow=into("h3", 10))
    assert text.startswith("host h4 was down or cut off; everything into h3 is")
