"""A declared metric works wherever a metric does. The clients print figures that the tests choose."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import socklab
from planted import started
from socklab.analysis.compare.budgets import check_run
from socklab.cli import cli
from socklab.store import StoredRun

SCENARIO = """name = "echo"
repetitions = 3
stall_timeout = "60s"
[client]
command = '''echo "{\\"rate\\": $(({n} * 1000 / $(cat FOLDER/cost))), \\"p99\\": $((600 / {n}))}"'''
metrics.rate = { better = "higher", unit = "/s" }
metrics.p99 = { better = "lower", unit = "us" }
[sweep]
vars.n = [1, 3]
"""


def measure(folder, cost=1, **settings):
    (folder / "cost").write_text(str(cost))
    (folder / "echo.toml").write_text(SCENARIO.replace("FOLDER", str(folder)))
    return socklab.run(folder / "echo.toml", allow="commands", out=folder / "results", **settings)


def invoke(*words):
    return CliRunner().invoke(cli, [*map(str, words)], catch_exceptions=False)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The second is four times slower. Neither has its scenario any more."""
    folder = tmp_path_factory.mktemp("clients")
    made = [measure(folder, cost, tags={"cost": cost}).folder for cost in (1, 4)]
    for file in folder.rglob("*.toml"):
        file.unlink()
    return [socklab.load(each) for each in made]


def test_they_are_the_headline_of_every_view(runs, tmp_path):
    run = runs[0]
    assert " ".join(str(run).split()).startswith("“vars.n=3” is 3.00× faster than the baseline “vars.n=1”")
    summary = run.summary().set_index("case").loc["vars.n=3"]
    assert (summary["client_rate"], summary["client_p99_ns"]) == (3000, 200e3)
    assert (summary["client_rate_verdict"], summary["client_p99_verdict"]) == ("better", "better")
    assert invoke("report", run.folder, "-o", tmp_path / "page.html").exit_code == 0
    assert "client p99" in (tmp_path / "page.html").read_text("utf-8")
    (explained,) = json.loads(invoke("explain", run.folder, "--json").stdout)["explanations"]
    assert "client_rate" not in str(explained["settings"])
    assert str(pq.read_schema(run.folder / "trials.parquet").field("client_rate").type) == "double"


@pytest.mark.parametrize("kind", ["sweep", "ratios", "throughput-vs-cpu"])
def test_they_are_plotted(runs, kind):
    for name, title in ((None, "client rate"), ("client_p99_ns", "client p99")):
        figure = runs[0].plot(kind, metric=name)
        texts = figure.findobj(lambda artist: hasattr(artist, "get_text"))
        assert title in " ".join(each.get_text() for each in texts).lower()


def test_they_have_budgets(runs, tmp_path):
    run = socklab.load(shutil.copytree(runs[0].folder, tmp_path / "copy"))
    run.require(client_rate=">= 1k/s", client_p99_ns="< 1ms").require(client_p99="< 0.5x baseline")
    with pytest.raises(socklab.BudgetError, match="n=1: client_p99 is 600 µs"):
        run.require(client_p99="< 500us")
    assert "client p99" in str(socklab.load(run.folder))


def test_rounds_are_added_until_their_budget_is_decided(tmp_path):
    """The first seven rounds lie on both sides of the limit."""
    count = f"echo >>{tmp_path}/n; n=$(wc -l <{tmp_path}/n)"
    command = count + '; echo "{\\"rate\\": $((n < 8 ? 900 + n % 2 * 200 : 1300))}"'
    client = {"command": command, "metrics.rate.better": "higher"}
    settings = {"budget": {"client_rate": "> 1k"}, "stall_timeout": "60s"}
    run = socklab.run(client=client, allow="commands", out=tmp_path / "out", **settings)
    assert len(run.trials) > 7
    assert [check.outcome for check in check_run(StoredRun.open(run.folder))] == ["met"]


def test_runs_are_compared_in_them(runs):
    found = socklab.compare(*runs)
    assert found.regressed
    assert {(each.metric, each.ratio) for each in found.changes} == {("client_rate", 0.25), ("client_p99", 1)}
    only = socklab.compare(*runs, metrics="client_p99_ns")
    assert {each.metric for each in only.changes} == {"client_p99"} and not only.failures
    assert set(socklab.compare(runs, by="cost", metrics="client_rate").table["ratio"].round(2)) == {0.25}
    with pytest.raises(socklab.InputError, match="has client_rate, client_p99"):
        socklab.compare(*runs, metrics="client_rat")


def test_a_name_means_in_each_run_what_that_run_declared(runs, tmp_path):
    turned = measure(tmp_path, **{"client.metrics.rate.better": "lower", "client.metrics.p99.unit": "B"})
    verdicts = [socklab.compare(run, metrics="client_rate").changes[0].verdict for run in (turned, runs[0])]
    assert verdicts == ["worse", "better"]
    with pytest.raises(socklab.InputError, match="client_p99 is stored in bytes on one side and in ns"):
        socklab.compare(runs[0], turned)


def test_they_have_trends(runs):
    trials = socklab.history(runs[0].folder.parent, columns=["client_rate"])
    (axes,) = socklab.plot_trend(trials, "vars.n=1", "client_rate").axes
    assert axes.get_ylabel().startswith("client rate")
    assert axes.lines[0].get_ydata()[0] == 4 * axes.lines[0].get_ydata()[1]


@pytest.mark.parametrize("watched", ["", 'metrics = ["client_rate", "client_p99_ns"]'])
def test_the_nightly_job_watches_them_also_when_the_old_runs_are_gone(tmp_path, watched):
    first = measure(tmp_path).folder
    manifest = json.loads((first / "manifest.json").read_text())
    nights = [shutil.copytree(first, first.with_name(f"night-{night}")) for night in range(8)]
    for night, folder in enumerate(nights):
        (folder / "manifest.json").write_text(json.dumps(manifest | {"started": started(night)}))
    file = tmp_path / "nightly.toml"
    file.write_text(f'scenarios = ["echo.toml"]\nallow = ["commands"]\nout = "results"\n{watched}')
    (tmp_path / "cost").write_text("4")
    assert invoke("nightly", file).exit_code == 1
    for folder in (first, *nights):
        shutil.rmtree(folder)
    points = socklab.change_points(tmp_path / "results")
    assert list(zip(points["metric"], points["verdict"], strict=True)) == [("client_rate", "worse")] * 2
    file.write_text('scenarios = ["echo.toml"]\nallow = ["commands"]\nmetrics = ["client_rat"]')
    assert "There is no metric 'client_rat'" in invoke("nightly", file).output


def test_a_run_with_a_client_is_resumed(tmp_path):
    run = measure(tmp_path, repetitions=1, budget={"client_p99": "< 1ms"})
    again = socklab.run(resume=run.folder, allow="commands")
    assert list(again.summary()["client_rate"]) == [1000, 3000]
