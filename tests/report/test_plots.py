"""Plots show the stored figures, with units, and say what they cannot show."""

import shutil
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

import socklab
from known_runs import LABELS, of_scenario, rounds, spread, stored, trial
from socklab.cli import cli
from socklab.report import plots
from socklab.results.plot_kinds import PLOTS


def load(*arguments, **manifest):
    return socklab.load(stored(*arguments, **manifest).folder)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def curves(ax):
    """The x and y of each line that has a line, and not only marks."""
    lines = [line for line in ax.lines if line.get_linestyle() != "None" and len(line.get_xdata()) > 1]
    return [(np.asarray(line.get_xdata()), np.asarray(line.get_ydata())) for line in lines]


@pytest.fixture(scope="module")
def two_cases(tmp_path_factory):
    failed = trial("slow", 3, spread(10**9), status="failed")
    return load(tmp_path_factory.mktemp("runs"), [*rounds("slow", 20_000), *rounds("fast", 5000), failed])


def test_every_plot_that_a_scenario_may_name_exists():
    assert set(plots.KINDS) == set(PLOTS)


def test_the_cdf_crosses_a_half_at_the_median_on_the_axes_given(two_cases):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert two_cases.plot("cdf", ax=right) is figure
    assert not left.lines
    assert [np.interp(0.5, y, x) for x, y in curves(right)] == pytest.approx([20_000, 5000], rel=0.01)
    assert (right.get_xlabel(), legend(right)) == ("round trip (µs)", ["slow", "fast"])
    assert "degraded or failed" in right.texts[0].get_text()
    assert right.xaxis.get_major_formatter()(20_000) == "20"


def test_axes_that_share_their_ticks_name_the_same_unit(tmp_path):
    run = load(tmp_path, [trial("fast", 0, spread(5000)), trial("slow", 0, spread(10**8))])
    axes = Figure().subplots(1, 2, sharey=True)
    for ax, case in zip(axes, run.cases, strict=True):
        run.plot("tail", ax=ax, cases=case)
    assert [(ax.get_ylabel(), ax.yaxis.get_major_formatter()(5000)) for ax in axes] == [
        ("round trip (µs)", "5")
    ] * 2


def test_the_histogram_holds_every_message(two_cases):
    (ax,) = two_cases.plot("histogram", cases="fast").axes
    shares, edges, _ = ax.patches[-1].get_data()
    assert shares.sum() == pytest.approx(1)
    assert np.dot(shares, (edges[1:] + edges[:-1]) / 2) == pytest.approx(5000, rel=0.01)


def test_the_tail_reaches_one_stall_and_no_percentile_beyond_its_samples(tmp_path):
    (ax,) = load(tmp_path, [trial("a", 0, [*spread(10_000, 1999), 5 * 10**9])]).plot("tail").axes
    ((rarity, delay),) = curves(ax)
    assert (rarity[-1], ax.get_xscale(), ax.get_yscale()) == (pytest.approx(2000), "log", "log")
    assert np.interp(100, rarity, delay) == pytest.approx(14_900, rel=0.01)
    assert ax.get_ylim()[1] >= 5 * 10**9
    assert [label.get_text() for label in ax.get_xticklabels()] == ["p50", "p90", "p99", "p99.9"]


def test_a_sweep_has_a_line_for_each_other_setting(tmp_path):
    run = of_scenario(tmp_path, "message-sizes", lambda case: {"mean_ns": 10_000 + case.swept["size"]})
    (ax,) = socklab.load(run.folder).plot(metric="rtt_mean").axes
    assert legend(ax) == ["transport=tcp", "transport=udp"]
    assert [len(x) for x, _ in curves(ax)] == [6, 4]
    assert all(y == pytest.approx(10_000 + x, rel=0.001) for x, y in curves(ax))
    assert [label.get_text() for label in ax.get_xticklabels()][::5] == ["64 B", "1 MiB"]


def test_latency_against_load_draws_p99_and_p50_at_each_offered_rate(tmp_path):
    run = of_scenario(tmp_path, "latency-vs-load", lambda case: {"mean_ns": case.swept["rate"]})
    (ax,) = socklab.load(run.folder).plot().axes
    assert [(y / x).mean() for x, y in curves(ax)] == pytest.approx([1.49, 1, 1.49, 1], rel=0.01)


def test_the_datagram_study_gets_its_shares_and_its_rate_against_work(tmp_path):
    def figures(case):
        return {"messages_per_s": 1e9 / (1000 + case.swept["work_ns"]), "threads": [1, 3]}

    run = of_scenario(tmp_path, "udp-server-designs", figures)
    (shares,), (rate,) = (socklab.load(run.folder).plot(k).axes for k in ("thread-shares", "rate-vs-work"))
    assert [bar.get_width() for bar in shares.patches] == [0.75, 0.25] * len(run.cases)
    assert legend(rate)[0] == "one a call"
    assert all(y == pytest.approx(1e9 / (1000 + x)) for x, y in curves(rate))


def crowded(figure):
    """The neighbouring labels of the x axis that touch, or nearly."""
    figure.draw_without_rendering()
    (ax,) = figure.axes
    low, high = ax.get_xlim()
    shown = [label for label in ax.get_xticklabels() if low <= label.get_position()[0] <= high]
    gaps = ((a, b, b.get_window_extent().x0 - a.get_window_extent().x1) for a, b in pairwise(shown))
    return [(a.get_text(), b.get_text()) for a, b, gap in gaps if gap < 8]


@pytest.mark.parametrize(
    "name", ["loopback-fast-path", "message-sizes", "latency-vs-load", "udp-server-designs", "streaming"]
)
def test_the_plots_of_a_shipped_scenario_use_words_and_keep_their_labels_apart(tmp_path, name):
    means = iter(np.geomspace(3000, 3e6, 18).astype(int).tolist())
    row = {"goodput_bps": 2e9, "messages_per_s": 500, "sender_cpu_percent": 20, "threads": [1, 3]}
    run = of_scenario(tmp_path, name, lambda case: row | {"mean_ns": next(means)})
    figures = dict(plots.figures(plots.Summary(run)))
    assert set(figures) == set(run.manifest["plots"])
    for kind, figure in figures.items():
        assert crowded(figure) == [], kind
        assert [text for text in figure.findobj(Text) if "_" in text.get_text()] == [], kind


@pytest.mark.parametrize("factor", [3, 30, 300, 500])
def test_the_labels_of_a_log_axis_stay_apart_beside_long_names(tmp_path, factor):
    means = np.geomspace(7000, 7000 * factor, 4).astype(int).tolist()
    run = load(
        tmp_path, [trial(f"transport=unix wait=block{n}", 0, spread(ns)) for n, ns in enumerate(means)]
    )
    assert crowded(run.plot("histogram")) == []


def test_trials_are_laid_end_to_end_with_a_break_between(two_cases):
    (ax,) = two_cases.plot("throughput-over-time", metric="goodput", cases=["slow"]).axes
    ((time, goodput),) = curves(ax)
    assert time[~np.isnan(time)].tolist() == [(n + 0.5) * 1e8 for n in range(12)]
    assert (np.isnan(goodput).sum(), np.nanmin(goodput), ax.get_ylabel()) == (2, 1e7, "goodput (Mbit/s)")
    (ax,) = two_cases.plot("latency-over-time").axes
    assert [np.nanmean(y) for _, y in curves(ax)] == pytest.approx([20_000, 5000])


def test_a_long_series_is_coarsened_without_losing_a_message_or_a_stall(tmp_path):
    long, means = trial("a", 0, [1]), np.tile([100.0, 200.0], 1800)
    long.series = {"time_ns": np.arange(3600) * 10**6, "interval_ns": np.full(3600, 10**6)}
    long.series |= {"messages": np.tile([3, 1], 1800), "bytes": np.zeros(3600, int), "rtt_mean_ns": means}
    long.series["rtt_max_ns"] = np.where(np.arange(3600) == 1234, 9e6, means)
    run = load(tmp_path, [long])
    (latency,), (rate,) = (run.plot(f"{kind}-over-time").axes for kind in ("latency", "throughput"))
    assert curves(latency)[0][1].tolist() == [125] * 360
    assert max(latency.lines[-1].get_ydata()) == 9e6
    assert curves(rate)[0][1].tolist() == [2000] * 360


def test_coarsening_leaves_no_short_interval_at_the_end_of_a_trial(tmp_path):
    bursty = trial("a", 0, workload="stream")
    bursty.series = {"time_ns": np.arange(3601) * 10**6, "interval_ns": np.full(3601, 10**6)}
    bursty.series |= {"messages": np.zeros(3601, int), "bytes": np.full(3601, 125_000)}
    bursty.series["bytes"][-8:] = [0] * 7 + [1_000_000]
    (ax,) = load(tmp_path, [bursty]).plot("throughput-over-time").axes
    assert curves(ax)[0][1].tolist() == pytest.approx([1e9] * 327)


def test_a_rate_over_time_includes_what_arrived_of_the_warm_up(tmp_path):
    queued = trial("a", 0, workload="stream")
    queued.series |= {"messages": np.array([0, 400, 1000, 1000]), "bytes": np.array([0, 50, 125, 125]) * 1000}
    queued.series["warmup_bytes"] = np.array([125, 75, 0, 0]) * 1000
    run = load(tmp_path, [queued])
    for metric, rate in (("goodput", 1e7), ("messages_per_s", 1e4)):
        (ax,) = run.plot("throughput-over-time", metric=metric).axes
        assert curves(ax)[0][1].tolist() == pytest.approx([rate] * 4)


def test_an_axis_of_bytes_has_round_ticks_in_its_unit(tmp_path):
    stream = trial("a", 0, workload="stream")
    stream.series["cwnd_bytes"] = np.array([1, 2, 5, 6.5]) * 2**20
    (ax,) = load(tmp_path, [stream]).plot("throughput-over-time", metric="cwnd").axes
    assert ax.get_ylabel() == "congestion window (MiB)"
    assert [label.get_text() for label in ax.get_yticklabels()][:7] == list("0123456")
    assert ax.get_yticks()[1] == 2**20


def test_throughput_against_cpu_keeps_unlike_workloads_apart(tmp_path):
    row = {"goodput_bps": 2e9, "messages_per_s": 500, "sender_cpu_percent": 20, "receiver_cpu_percent": 55}
    run = of_scenario(tmp_path, "rdma-vs-tcp", lambda case: dict(row))
    (ax,) = socklab.load(run.folder).plot("throughput-vs-cpu").axes
    assert [(x.tolist(), y.tolist()) for x, y in curves(ax)] == [([20, 55], [2e9, 2e9])] * 6
    names = [name for name, _ in plots.figures(plots.Summary(run))]
    assert names == [f"throughput-vs-cpu-{workload}" for workload in ("stream", "rpc", "tiered")]


@pytest.mark.parametrize("kind", ["cdf", "sweep"])
def test_labels_stay_text(tmp_path, kind):
    run = load(tmp_path, [trial(label, 0, spread(1000)) for label in LABELS])
    with rc_context({"svg.fonttype": "none"}):
        svg = plots.encode(run.plot(kind), "svg").decode()
    for label in ("$x_$", "$(id)", "&lt;script&gt;", "_a | *b*"):
        assert label in svg
    assert "<script" not in svg


def test_too_many_cases_to_tell_apart_are_cut_with_a_remark(tmp_path):
    (ax,) = load(tmp_path, [trial(f"c{n}", 0, [1000 + n] * 2) for n in range(20)]).plot("cdf").axes
    assert len({(line.get_color(), line.get_linestyle()) for line in ax.lines}) == 14
    assert "The first 14 of 20" in ax.texts[0].get_text()


def test_a_run_without_its_samples_still_plots(tmp_path):
    run = stored(tmp_path, rounds("a", 1000))
    shutil.rmtree(run.folder / "samples")
    assert plots.save_default_plots(run) == [run.folder / "cdf.png"]
    assert socklab.load(run.folder).samples("a").empty


def test_a_run_that_measured_nothing_gets_no_plot_and_no_error(tmp_path):
    assert plots.save_default_plots(stored(tmp_path, [trial("a", 0, status="failed")])) == []


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")])
def test_the_command_writes_each_format(two_cases, tmp_path, suffix, magic):
    file = tmp_path / "new" / f"plot.{suffix}"
    result = CliRunner().invoke(cli, ["plot", str(two_cases.folder), "--kind", "tail", "-o", str(file)])
    assert (result.exit_code, file.read_bytes()[: len(magic)]) == (0, magic)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--kind", "tale"], "Did you mean tail?"),
        (["--kind", "capacity"], "needs a search for capacity"),
        (["--kind", "cdf", "--x", "size"], "does not take --x"),
        (["--kind", "cdf", "--metric", "goodput"], "is not a delay"),
        (["--x", "size"], "not a number in every case"),
        (["--case", "quick"], "'fast'"),
        (["-o", "plot.gif"], ".png, .svg or .pdf"),
    ],
)
def test_a_plot_that_cannot_be_drawn_is_explained(two_cases, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli, ["plot", str(two_cases.folder), "-o", "plot.png", *options])
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr
