"""The job's verdicts on planted histories."""

import json
import re
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import socklab
from browser import opened
from planted import nights_of, store, store_history
from socklab.api.reporting import gather
from socklab.cli import cli


def plant(folder, *steps, nights=20, **more):
    """A history of three cases. A step is the night from which a factor holds, and for which cases."""
    figures = nights_of(np.random.default_rng(4), nights, cases=3, repetitions=5, drift=0.01)
    for night, factor, cases in steps:
        figures[night:, cases] *= factor
    (folder / "planted.toml").write_text('workload = "pingpong"')
    return store_history(folder / "history", figures, **more)


def judge(folder, more="", *options):
    (folder / "nightly.toml").write_text(f'metrics = ["rtt_p50"]\nscenarios = ["planted.toml"]\n{more}')
    words = ["nightly", str(folder / "nightly.toml"), "--report-only", *options]
    return CliRunner().invoke(cli, words, catch_exceptions=False)


def alarms(folder, more=""):
    result = judge(folder, more, "--json")
    found = json.loads(result.stdout)["regressions"]
    assert result.exit_code == bool(found)
    return [(point["case"], point["run_started"][:10], point["state"]) for point in found]


def index(folder):
    return (folder / "site/index.html").read_text()


def test_a_first_night_has_nothing_to_compare(tmp_path):
    plant(tmp_path, nights=1)
    assert alarms(tmp_path) == []
    assert "This is the first night, so there is nothing to compare yet." in index(tmp_path)


def test_a_flat_history_is_fine(tmp_path):
    plant(tmp_path)
    assert alarms(tmp_path) == []
    assert "no regression, no failure" in (tmp_path / "site/summary.md").read_text()
    assert "No regression is open in the 3 watched trends. No scenario failed." in index(tmp_path)


def test_every_view_of_a_night_opens_with_its_regression(tmp_path):
    plant(tmp_path, (12, 1.5, [1]))
    printed = " ".join(judge(tmp_path).stdout.split())
    finding = r"There is 1 open regression: “case1” of “planted” became 1\.[45]\d× slower in round trip p50"
    assert re.match(finding, printed)
    assert re.search(finding, index(tmp_path).partition("<table")[0])
    assert re.search(finding, (tmp_path / "site/summary.md").read_text().partition("|")[0])


@pytest.mark.parametrize("nights", [2, 20])
def test_a_slowdown_of_every_case_alike_is_worse_on_its_first_night(tmp_path, nights):
    plant(tmp_path, (nights - 1, 1.3, [0, 1, 2]), nights=nights)
    assert alarms(tmp_path) == [(f"case{n}", f"2025-01-{nights:02}", "new") for n in range(3)]
    assert index(tmp_path).count("worse, new") == 6  # in the table, and on each trend
    assert ("drift cannot be excluded" in index(tmp_path)) == (nights == 2)


def test_a_regression_names_what_changed_with_it_and_alarms_until_it_is_accepted(tmp_path):
    def about(night):
        return {
            "tags": {"commit": f"c{night}"},
            "hosts": {"local": {"kernel": "6.8" if night >= 12 else "6.1"}},
        }

    plant(tmp_path, (12, 1.15, [1]), about=about)
    assert alarms(tmp_path) == [("case1", "2025-01-13", "open")]
    assert "tag commit: c11 → c12; host sender.kernel: 6.1 → 6.8" in index(tmp_path)
    printed = judge(tmp_path).stdout
    assert alarms(tmp_path, printed[printed.index("[[accept]]") : printed.index("Index:")]) == []
    assert "worse, accepted" in index(tmp_path) and "why this is fine" in index(tmp_path)


def test_an_acceptance_covers_no_other_change(tmp_path):
    plant(tmp_path, (8, 1.3, [0, 1]), (15, 1.3, [0]))
    assert alarms(tmp_path, "[[accept]]\ndate = 2025-01-09") == [("case0", "2025-01-16", "open")]
    assert len(alarms(tmp_path, '[[accept]]\ndate = 2025-01-09\ncase = "case1"')) == 2
    assert len(alarms(tmp_path, "[[accept]]\ndate = 2025-01-03")) == 3
    assert "[[accept]] for 2025-01-03 matches no change point" in index(tmp_path)


def test_an_improvement_or_a_regression_that_was_undone_does_not_alarm(tmp_path):
    plant(tmp_path, (8, 1.4, [0, 1]), (14, 1 / 1.4, [0]), (14, 1 / 1.2, [1]), (10, 0.7, [2]))
    assert alarms(tmp_path) == [("case1", "2025-01-09", "open")]
    assert "worse, recovered" in index(tmp_path) and ">better<" in index(tmp_path)


def test_a_last_night_that_is_only_a_little_off_is_inconclusive(tmp_path):
    plant(tmp_path, (19, 1.13, [0]))
    assert alarms(tmp_path) == []
    assert re.search(r"inconclusive: 1\.1\d× slower in the last run", index(tmp_path))


def test_a_case_that_no_longer_runs_keeps_its_regression_and_other_hosts_raise_none(tmp_path):
    plant(tmp_path, (10, 1.5, [2]))
    store(tmp_path / "history", {"case0": [20_000.0] * 5}, night=20)
    store(tmp_path / "history", {"case0": [90_000.0] * 5}, night=21, receiver="far")
    assert alarms(tmp_path) == [("case2", "2025-01-11", "open")]
    assert "case2 (local → local) was last measured on 2025-01-20" in index(tmp_path)
    assert alarms(tmp_path, "[[accept]]\ndate = 2025-01-11") == []


def test_a_search_is_watched_by_its_capacity_and_not_by_its_probes(tmp_path):
    def about(night):
        capacity = 60_000 if night >= 15 else 91_000 if 8 <= night < 11 else 100_000
        found = {"case": "flood", "case_id": "1", "capacity_per_s": capacity, "unsupported": False}
        return {"search": [found], "scenario": {"search": {"resolution": 0.1}}}

    runs = plant(tmp_path, (5, 2, [0]), about=about)
    assert alarms(tmp_path) == [("flood", "2025-01-16", "open")]
    assert alarms(tmp_path, '[[accept]]\ndate = 2025-01-16\nmetric = "capacity"') == []
    assert "Capacity of flood: 100k/s → 60.0k/s" in socklab.compare(runs[14], runs[15]).notes[0]


def test_a_damaged_run_is_named_and_the_rest_is_judged(tmp_path):
    runs = plant(tmp_path, (10, 1.5, [2]))
    (runs[3] / "manifest.json").write_text("{")
    (runs[5] / "trials.parquet").write_bytes(b"torn")
    assert alarms(tmp_path) == [("case2", "2025-01-11", "open")]
    assert index(tmp_path).count("Left out of the history") == 2
    assert (runs[5] / "trials.parquet").read_bytes() == b"torn"


def test_the_index_works_offline_in_a_browser_and_its_labels_stay_text(tmp_path):
    labels = ['"><script>alert(1)</script>', "$x_$", "x" * 120]
    plant(
        tmp_path, (12, 1.3, [0]), about=lambda night: {"tags": {"<b>": f"<img src=//{night}>"}}, names=labels
    )
    assert len(alarms(tmp_path, 'name = "</title><script>"')) == 1
    with opened(tmp_path / "site/index.html") as page:
        assert page.locator("figcaption b").all_inner_texts() == labels
        assert page.title() == "</title><script>: 1 regression" and page.locator("img").count() == 0
        line, mark = (page.locator(f".alarm path.{name}").bounding_box() for name in ("line", "mark"))
        assert (mark["x"] - line["x"]) / line["width"] == pytest.approx(11.5 / 19, abs=0.03)


@pytest.mark.parametrize(("nights", "state"), [(7, "new"), (8, "open"), (9, "open")])
def test_a_regression_is_new_on_one_night_only(tmp_path, nights, state):
    plant(tmp_path, (6, 1.6, [0]), nights=nights)
    assert alarms(tmp_path) == [("case0", "2025-01-07", state)]


def test_a_regression_at_a_change_of_version_alarms_and_names_it(tmp_path):
    plant(tmp_path, (12, 1.5, [0]), about=lambda night: {"socklab": "1.0" if night < 12 else "1.1"})
    assert alarms(tmp_path) == [("case0", "2025-01-13", "open")]
    assert "1 regression (1 at a change of socklab's version)" in judge(tmp_path).stdout
    assert "socklab changed from version 1.0 to 1.1" in index(tmp_path)


def test_a_corrected_figure_does_not_undo_a_regression(tmp_path):
    steps = (6, 1.5, [0]), (12, 1 / 1.5, [0])
    plant(tmp_path, *steps, about=lambda night: {"socklab": "1.0" if night < 12 else "1.1"})
    assert alarms(tmp_path) == [("case0", "2025-01-07", "open")]


def test_degraded_trials_do_not_undo_a_regression(tmp_path):
    plant(tmp_path, (6, 1.5, [0]), nights=12)
    for night in (12, 13):
        store(
            tmp_path / "history", {"case0": [{"rtt_p50_ns": 20_000, "status": "degraded"}] * 5}, night=night
        )
    assert alarms(tmp_path) == [("case0", "2025-01-07", "open")]
    assert "most trials became degraded" in index(tmp_path)


def test_a_night_without_the_figure_fails_and_buries_no_regression(tmp_path):
    plant(tmp_path, (6, 1.5, [0]), nights=12)
    store(tmp_path / "history", {"case0": [{"rtt_p50_ns": None}] * 5}, night=12)
    assert alarms(tmp_path) == [("case0", "2025-01-07", "open")]
    (run,) = json.loads(judge(tmp_path, "", "--json").stdout)["runs"]
    assert "case0: rtt_p50 has no value in 5 trials" in run["failures"][0]


def test_a_count_is_watched_from_zero(tmp_path):
    (tmp_path / "planted.toml").write_text('workload = "pingpong"')
    (tmp_path / "nightly.toml").write_text('metrics = ["lost"]\nscenarios = ["planted.toml"]')
    for night, lost in enumerate([0, 0, 0, 500]):
        store(tmp_path / "history", {"a": [{"lost": lost}] * 5, "b": [{"lost": 0}] * 5}, night=night)
    result = CliRunner().invoke(cli, ["nightly", str(tmp_path / "nightly.toml"), "--report-only"])
    assert result.exit_code == 1 and "0 → 500" in result.stdout
    assert "worse, new: up from zero" in index(tmp_path)


@pytest.mark.parametrize(
    ("metric", "column", "power"), [("rtt_p50", "rtt_p50_ns", 1), ("messages_per_s", "messages_per_s", -1)]
)
@pytest.mark.parametrize(
    ("factors", "states"),
    [
        ([10, 5.7, 5.7, 1], [["new"], ["open"], ["open"], []]),
        ([10, 100, 100], [["new"], ["new", "open"], ["open", "open"]]),
        ([10, 3, 10, 3], [["new"], ["open"], ["open"], ["open"]]),
    ],
    ids=["partly-recovering", "worsening", "oscillating"],
)
def test_a_regression_in_a_short_history_alarms_until_it_is_fixed(
    tmp_path, metric, column, power, factors, states
):
    (tmp_path / "planted.toml").write_text('workload = "pingpong"')
    (tmp_path / "nightly.toml").write_text(f'metrics = ["{metric}"]\nscenarios = ["planted.toml"]')
    words = ["nightly", str(tmp_path / "nightly.toml"), "--report-only", "--json"]
    for night, (factor, expected) in enumerate(zip([1, *factors], [[], *states], strict=True)):
        store(tmp_path / "history", {"a": [{column: 208_000.0 * factor**power}] * 3}, night=night)
        result = CliRunner().invoke(cli, words, catch_exceptions=False)
        assert [point["state"] for point in json.loads(result.stdout)["regressions"]] == expected
        assert result.exit_code == bool(expected)


@pytest.mark.parametrize("has_page", [True, False])
def test_the_index_sets_the_time_of_a_report_apart_from_its_headline(tmp_path, has_page):
    plant(tmp_path, nights=2)
    (tmp_path / "site").mkdir()
    record = {"started": "2025-01-02T03:01:00", "headline": "4 regressions", "failed": True}
    (tmp_path / "site/2025-01-02-030100.json").write_text(json.dumps(record))
    if has_page:
        (tmp_path / "site/2025-01-02-030100.html").touch()
    judge(tmp_path)
    assert re.search(r"2025-01-02 03:01\s+4 regressions", re.sub(r"<[^>]*>", "", index(tmp_path)))


def nights(folder, levels, first=0, **about):
    """A run for each level: the round trip of the case `a` in microseconds, or the columns of its trials."""
    (folder / "planted.toml").write_text('workload = "pingpong"')
    trials = [level if isinstance(level, dict) else 1000.0 * level for level in levels]
    return [
        store(folder / "history", {"a": [trial] * 3}, night=night, **about).folder
        for night, trial in enumerate(trials, first)
    ]


@pytest.mark.parametrize("later", [[1500] * 3, [1500, 700, 3000], [520, 520, 520]])
def test_an_accepted_step_does_not_hide_the_next(tmp_path, later):
    accept = f'[[accept]]\nrun = "{nights(tmp_path, [300, 300, 300, 420])[-1].name}"'
    assert alarms(tmp_path, accept) == []
    for night, level in enumerate(later, 4):
        nights(tmp_path, [level], night)
        assert ("a", "2025-01-05", "new" if night == 4 else "open") in alarms(tmp_path, accept)


def test_an_accepted_date_covers_one_step_of_that_day(tmp_path):
    (tmp_path / "planted.toml").write_text('workload = "pingpong"')
    for hour, level in enumerate([300, 300, 300, 420, 420, 1500]):
        store(tmp_path / "history", {"a": [1000.0 * level] * 3}, night=hour / 24)
    assert alarms(tmp_path, "[[accept]]\ndate = 2025-01-01") == [("a", "2025-01-01", "new")]


def test_the_acceptance_of_one_case_does_not_cover_the_next_night_of_another(tmp_path):
    runs = plant(tmp_path, (8, 1.3, [0]), (9, 3, [1]))
    assert alarms(tmp_path, f'[[accept]]\nrun = "{runs[8].name}"') == [("case1", "2025-01-10", "open")]


def test_deleting_old_runs_ends_no_alarm(tmp_path):
    runs = nights(tmp_path, [300] * 4 + [450] * 2)
    for night in range(6, 12):
        assert alarms(tmp_path) == [("a", "2025-01-05", "open")]
        shutil.rmtree(runs.pop(0))
        runs += nights(tmp_path, [450], night)
    assert "a run was deleted" in index(tmp_path)
    assert socklab.change_points(tmp_path / "history")["state"].tolist() == ["open"]
    assert gather([tmp_path / "history"]).change_points()[0][0].alarms
    nights(tmp_path, [300], 12)
    assert alarms(tmp_path) == []


def test_a_regression_is_found_although_only_the_last_run_is_kept(tmp_path):
    for night, level in enumerate([300, 300, 300, 450]):
        (run,) = nights(tmp_path, [level], night)
        assert len(alarms(tmp_path)) == (level == 450)
        shutil.rmtree(run)


def test_damage_to_the_runs_before_a_step_ends_no_alarm(tmp_path):
    runs = nights(tmp_path, [300, 300, 450, 450])
    before = alarms(tmp_path)
    (runs[0] / "trials.parquet").write_bytes(b"torn")
    (runs[1] / "manifest.json").write_text("{")
    assert alarms(tmp_path) == before == [("a", "2025-01-03", "open")]


@pytest.mark.parametrize("text", ["", "[]", '{"runs": [], "series": [{"key": 1}]}', "\xff"])
def test_damaged_trends_are_an_error_and_are_left_as_they_are(tmp_path, text):
    nights(tmp_path, [300])
    (tmp_path / "history/trends.json").write_text(text)
    result = judge(tmp_path)
    assert result.exit_code and "trends.json cannot be read" in result.stderr
    assert (tmp_path / "history/trends.json").read_text() == text


def test_a_scenario_that_moves_to_other_hosts_keeps_its_regression(tmp_path):
    runs = nights(tmp_path, [300, 300, 450], receiver="far", tags={"nightly": "nightly"})
    nights(tmp_path, [450], 3)
    assert alarms(tmp_path) == [("a", "2025-01-03", "open")]
    assert alarms(tmp_path, f'[[accept]]\nrun = "{runs[2].name}"') == []
    assert "matches no change point" not in index(tmp_path)
    assert alarms(tmp_path, 'name = "another job"') == []


@pytest.mark.parametrize("last", [300, 450])
def test_a_case_that_becomes_unsupported_fails_and_keeps_its_regression(tmp_path, last):
    nights(tmp_path, [300, 300, last])
    cannot = {"status": "unsupported", "reason": "io_uring is turned off"}
    store(tmp_path / "history", {"a": [cannot], "b": [1000.0] * 3, "never": [cannot]}, night=3)
    record = json.loads(judge(tmp_path, "", "--json").stdout)
    (failure,) = record["runs"][0]["failures"]
    assert failure.startswith("a was measured on 2025-01-03, and is now unsupported: io_uring")
    assert record["failed"] and len(record["regressions"]) == (last == 450)


def replies(level, **counts):
    delays = dict.fromkeys(("rtt_p50_ns", "rtt_mean_ns"), 1000.0 * level)
    return delays | {"received": 1000, "errors": 0, "misses": 0} | counts


def open_metrics(folder):
    return {point["metric"] for point in json.loads(judge(folder, "", "--json").stdout)["regressions"]}


@pytest.mark.parametrize(
    "counts", [{"misses": 900}, {"errors": 900, "received": 100}, {"lost": 900, "received": 100}], ids=str
)
@pytest.mark.parametrize("bad_nights", [0, 1])
def test_errors_misses_and_losses_end_no_alarm_and_raise_their_own(tmp_path, counts, bad_nights):
    nights(tmp_path, [replies(300)] * 4 + [replies(450)] * bad_nights)
    for night in range(4 + bad_nights, 8 + bad_nights):
        nights(tmp_path, [replies(200, **counts)], night)
        assert open_metrics(tmp_path) == {"served_share", *["rtt_p50"] * bad_nights}
    nights(tmp_path, [replies(300)], 8 + bad_nights)
    assert open_metrics(tmp_path) == set()


def test_misses_that_an_older_socklab_did_not_count_are_no_regression(tmp_path):
    nights(tmp_path, [replies(300, misses=None)] * 3 + [replies(300, misses=1000)] * 2)
    assert open_metrics(tmp_path) == set()


def test_a_slow_decline_is_set_against_the_run_from_which_it_began(tmp_path):
    steps = [(night, 1.01, [0]) for night in range(10, 26)]
    plant(tmp_path, *steps, nights=26, about=lambda night: {"tags": {"commit": night}})
    point = json.loads(judge(tmp_path, "", "--json").stdout)["regressions"][-1]
    old, new = map(int, re.findall(r"\d+", point["differences"][0]))
    assert old < 10 < new and "against the run of 2025-01-" in point["explanation"][0]


def test_errors_fail_a_night_even_without_a_history(tmp_path):
    nights(tmp_path, [replies(300, errors=900, received=100)])
    result = judge(tmp_path, "", "--json")
    assert result.exit_code == 1 and "error" in json.loads(result.stdout)["runs"][0]["failures"][0]


@pytest.mark.parametrize(("factor", "period"), [(1.15, 2), (1.3, 2), (2, 3)])
def test_a_regression_that_comes_and_goes_is_one_alarm_until_it_stays_away(tmp_path, factor, period):
    def swings(until):
        bad = range(12, until, period)
        return [step for night in bad for step in ((night, factor, [1]), (night + 1, 1 / factor, [1]))]

    for nights in (30, 31):  # the last night is a good one, and then a bad one
        (folder := tmp_path / str(nights)).mkdir()
        plant(folder, *swings(nights), nights=nights)
        assert alarms(folder) == [("case1", "2025-01-13", "open")]
        assert "on some nights since 2025-01-13" in index(folder)
        assert alarms(folder, "[[accept]]\ndate = 2025-01-13") == []
    plant(tmp_path, *swings(23), nights=31)
    assert alarms(tmp_path) == []
