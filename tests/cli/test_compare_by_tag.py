"""`socklab compare --by` and `socklab.compare(by=...)`, on runs with planted figures."""

import json
import shutil

import pytest
from click.testing import CliRunner

import socklab
from planted import store
from socklab.cli import cli

FAILED = {"status": "failed", "reason": "no reply"}


def trials(level):
    return [level * 0.999, level, level * 1.001]


@pytest.fixture
def add(tmp_path):
    """Stores runs of a group in `tmp_path`, each a night later than the last and 0.2% slower."""
    nights = iter(range(100))

    def add(kernel, level=10_000, runs=3, more=None, **about):
        about = {"tags": {} if kernel is None else {"kernel": kernel}} | about
        cases = ({"a": trials(level * 1.002**n)} | (more or {}) for n in range(runs))
        return [store(tmp_path, own, night=next(nights), **about).folder for own in cases]

    return add


def command(*words):
    done = CliRunner().invoke(cli, ["compare", *map(str, words)], catch_exceptions=False)
    return done.exit_code, " ".join(done.output.split())


def compared(*sources):
    return socklab.compare(sources, by="kernel", metrics="rtt_p50")


def verdicts(comparison):
    return [(change.group, change.case, change.verdict) for change in comparison.changes]


def test_each_group_is_compared_with_the_oldest(tmp_path, add):
    add("6.9"), add("6.10", 15_000), add("6.1", 5_000), add("6.2")
    comparison = socklab.compare(tmp_path, by="kernel", metrics="rtt_p50")
    assert verdicts(comparison) == [("6.10", "a", "worse"), ("6.1", "a", "better"), ("6.2", "a", "same")]
    assert comparison.table["ratio"].tolist() == pytest.approx([1.5, 0.5, 1], rel=0.008)
    row = comparison.table.iloc[0][["against_group", "runs", "against_runs", "trials", "basis"]]
    assert row.tolist() == ["6.9", 3, 3, 9, "typical run"]
    status, text = command(tmp_path, "--by", "kernel")
    assert status == 1 and "kernel=6.10 (3 runs) against kernel=6.9 (3 runs)" in text
    assert "1.50× slower" in text


def test_the_run_that_is_named_first_chooses_the_first_group_and_counts_once(tmp_path, add):
    old, new = add("old"), add("new", 15_000)
    (tmp_path / "latest").symlink_to(new[-1])
    comparison = socklab.compare(socklab.load(new[0]), tmp_path, by="kernel", metrics="rtt_p50")
    assert [(group.value, group.runs) for group in comparison.groups] == [("new", new), ("old", old)]
    assert verdicts(comparison) == [("old", "a", "better")]


def test_one_run_gives_no_verdict_and_neither_do_its_copies(tmp_path, add):
    add("old")
    (new,) = add("new", 20_000, runs=1)
    shutil.copytree(new, tmp_path / "copy")
    (change,) = compared(tmp_path, new, new).changes
    assert (change.verdict, change.ci_low, change.runs) == ("inconclusive", None, 1)
    assert change.ratio == pytest.approx(2, rel=0.01)
    status, text = command(tmp_path, "--by", "kernel")
    assert status == 0 and "only one run of kernel=new" in text and "copies of other runs" in text
    status, text = command(tmp_path, "--by", "kernel", "--strict")
    assert status == 1 and "--strict: planted: a in the group new: rtt_p50 is inconclusive" in text


def test_strict_passes_groups_that_are_the_same_and_json_lists_them(tmp_path, add):
    old, new = add("old"), add("new")
    status, text = command(*old, *new, "--by", "kernel", "--strict", "--json")
    found = json.loads(text)
    assert status == 0 and found["by"] == "kernel"
    assert found["groups"] == [
        {"value": "old", "runs": [*map(str, old)]},
        {"value": "new", "runs": [*map(str, new)]},
    ]
    assert [(c["group"], c["verdict"]) for c in found["comparisons"]] == [("new", "same")] * 2
    assert found.keys() - {"by", "groups"} == socklab.compare(old[0], new[0]).to_json().keys()


def test_an_inconclusive_verdict_says_how_many_runs_would_decide_it(tmp_path, add):
    for kernel, level in (("old", 10_000), ("new", 11_000), ("old", 11_000), ("new", 12_000)):
        add(kernel, level, runs=1)
    comparison = compared(tmp_path)
    (change,) = comparison.changes
    assert change.rounds_needed is None and f" {change.runs_needed} runs\n" in repr(comparison)
    assert not any("alternate" in note for note in comparison.notes)


def test_a_run_without_the_tag_is_skipped_in_a_folder_and_refused_by_name(tmp_path, add):
    add("old", runs=2), add("new", runs=2)
    (plain,) = add(None, runs=1)
    assert f"Left out because they have no tag kernel: {plain.name}." in compared(tmp_path).notes
    status, text = command(tmp_path, plain, "--by", "kernel")
    assert status == 2 and f"{plain} has no tag 'kernel'" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--by", "kernl"], "Did you mean 'kernel'?"),
        (["--by", "kernel=old"], "Did you mean 'kernel'?"),
        (["--by", "firmware"], "Their tags are 'kernel'."),
        (["--by", ""], "must be a name"),
        (["--by", "kernel"], "has the value 'old', so there is nothing to compare"),
        (["nowhere", "--by", "kernel"], "There is no run at nowhere"),
        (["b", "c"], "group them with --by TAG"),
    ],
)
def test_a_mistake_is_explained(tmp_path, add, words, message):
    add("old", runs=1)
    status, text = command(tmp_path, *words)
    assert status == 2 and message in text


def test_python_refuses_a_list_without_a_tag_and_an_empty_one():
    with pytest.raises(socklab.InputError, match="name the tag"):
        socklab.compare(["a", "b"])
    with pytest.raises(socklab.InputError, match="No run was given"):
        compared()


@pytest.mark.parametrize("file", ["manifest.json", "trials.parquet"])
def test_a_damaged_run_in_a_folder_fails_the_comparison_of_the_rest(tmp_path, add, file):
    add("old", runs=2)
    damaged = add("new")[0]
    (damaged / file).write_text("torn")
    comparison = compared(tmp_path)
    assert comparison.changes[0].runs == 2 and "is damaged" in comparison.failures[0]
    assert command(tmp_path, "--by", "kernel")[0] == 1
    assert command(damaged, tmp_path, "--by", "kernel")[0] == 2


def test_a_case_is_judged_by_the_runs_that_have_it(tmp_path, add):
    add("old", more={"b": trials(100), "gone": trials(1)})
    add("new", runs=2, more={"b": trials(200), "added": trials(1)}), add("new", runs=1)
    comparison = compared(tmp_path)
    assert verdicts(comparison) == [("new", "a", "same"), ("new", "b", "worse")]
    assert comparison.changes[1].note == "2 of 3 runs of kernel=new gave a figure"
    assert (comparison.only_old, comparison.only_new) == (["gone"], ["added"])


def test_a_case_with_other_settings_is_not_taken_for_a_repeat(tmp_path, add):
    add("old"), add("new")
    add("new", 90_000, runs=1, more={"a": [{"rtt_p50_ns": 90_000, "case_id": "other"}]})
    comparison = compared(tmp_path)
    assert verdicts(comparison) == [("new", "a (id-a)", "same")] and comparison.only_new == ["a (other)"]


def test_the_scenarios_of_a_folder_are_compared_apart(tmp_path, add):
    add("old"), add("old", 500, name="second"), add("new"), add("new", 1000, name="second")
    comparison = compared(tmp_path)
    found = [(change.scenario, change.verdict, change.note) for change in comparison.changes]
    assert found == [("planted", "same", ""), ("second", "worse", "")] and "second: a" in repr(comparison)


def test_groups_that_share_no_case_fail(tmp_path, add):
    add("old", runs=1)
    store(tmp_path, {"z": trials(1)}, night=9, tags={"kernel": "new"})
    status, text = command(tmp_path, "--by", "kernel")
    assert status == 1 and "kernel=new: nothing was compared" in text


@pytest.mark.parametrize(
    ("group", "bad", "level", "verdict", "fails"),
    [
        ("new", FAILED, 5_000, "inconclusive", True),
        ("new", FAILED, 20_000, "worse", True),
        ("new", {"rtt_p50_ns": None}, 10_000, "inconclusive", True),
        ("old", FAILED, 10_000, "inconclusive", False),
        ("old", FAILED, 5_000, "better", False),
    ],
)
def test_a_bad_trial_never_improves_a_verdict(tmp_path, add, group, bad, level, verdict, fails):
    levels = {"old": 10_000, "new": level}
    add("old", runs=2), add("new", level, runs=2)
    (flawed,) = add(group, runs=1, more={"a": [levels[group], bad]})
    comparison = compared(tmp_path)
    (change,) = comparison.changes
    assert (change.verdict, bool(comparison.failures)) == (verdict, fails) and flawed.name in change.note


def test_degraded_trials_do_not_hide_a_regression(tmp_path, add):
    add("old")
    add("new", more={"a": [20_000, {"rtt_p50_ns": 5_000, "status": "degraded"}]})
    (change,) = compared(tmp_path).changes
    assert (change.verdict, change.value) == ("worse", 20_000) and "leave out the degraded" in change.note


def test_what_else_differs_is_listed_for_each_group(tmp_path, add):
    add("old", runs=2), add("twin", runs=2)
    add("new", runs=1, hosts={"local": {"kernel": "6.8", "mtu": 1500}})
    add("new", runs=1, hosts={"local": {"kernel": "6.8", "mtu": 9000}})
    comparison = compared(tmp_path)
    found = {d.name: (d.group, d.old, d.new) for d in comparison.differences if d.name.startswith("sender")}
    assert found == {
        "sender.kernel": ("new", "6.1", "6.8"),
        "sender.mtu": ("new", None, "varies: 1500; 9000"),
    }
    text = " ".join(repr(comparison).split())
    assert "host sender.kernel 6.1 6.1 6.8" in text and "tag kernel" not in text
    assert "they differ in host sender.mtu" in text and "did not alternate" in text


def test_the_value_of_a_tag_stays_text(tmp_path, add):
    add("[red]", runs=2), add("<script>\x1b[2J", runs=2)
    comparison = compared(tmp_path)
    assert "[red]" in repr(comparison) and "\x1b" not in repr(comparison)
    assert "<script>" not in comparison._repr_html_() + comparison.markdown()


def test_capacities_are_listed_and_a_lost_one_fails(tmp_path, add):
    add("old", runs=2, search=[{"case": "a", "capacity_per_s": 5000}])
    (lost,) = add("new", runs=1, search=[{"case": "a", "capacity_per_s": None, "note": "no rate passed"}])
    comparison = compared(tmp_path)
    assert any("5.00k/s, 5.00k/s with kernel=old; - with kernel=new" in note for note in comparison.notes)
    assert comparison.failures == [f"kernel=new: a: {lost.name} found no capacity: no rate passed"]
