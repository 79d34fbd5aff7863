"""The stage tables and plots, on runs whose stages are planted."""

import shutil
import socket

import numpy as np
import pytest
from matplotlib.text import Text

import socklab
from known_runs import LABELS, stored, trial
from socklab.analysis.summary import Summary
from socklab.report import plots, stage_tables
from socklab.report.page import write_report
from socklab.report.study_answer import study_answer
from socklab.results.histogram import Histogram
from socklab.results.metrics import STAGES

UDP_US = dict(zip(STAGES, (3, 4, 1, 3, 4, 2), strict=True))
TCP_US = UDP_US | {"sender_tx": 6, "receiver_rx": 5}
KINDS = ("stages", "stage-histograms", "stage-tail")


def planted(case, repetition, usual_us, slow=None, lacking=False, lag_us=None):
    """1,000 round trips, of which ten take 100 us more in the stage `slow`. Each round drifts by 1 us."""
    columns = {f"stage_{stage}_ns": np.full(1000, 1e3 * us) for stage, us in usual_us.items()}
    columns["stage_wire_ns"] += 1e3 * (repetition - 1)
    if slow:
        columns[f"stage_{slow}_ns"][::100] += 100e3
    if lag_us:
        columns["send_lag_ns"] = np.full(1000, 1000 * lag_us)
    row = {"timestamps": True, "stamp_source": "software", "stamped": 1000 - 10 * lacking}
    one = trial(case, repetition, sum(columns.values()), **row, unstamped=10 * lacking)
    if lacking:
        columns[f"stage_{slow}_ns"][::100] = columns["stage_wire_ns"][::100] = np.nan
    one.samples |= columns
    one.histograms |= {name[:-3]: Histogram.of(ns[~np.isnan(ns)]) for name, ns in columns.items()}
    return one


@pytest.fixture
def study(tmp_path):
    cases = [("udp", UDP_US, "sender_rx"), ("tcp", TCP_US, "receiver_app")]
    return stored(tmp_path, [planted(name, n, us, slow) for n in range(3) for name, us, slow in cases])


def titled(run, words):
    (found,) = (t for t in stage_tables.tables(Summary(run)) if t and words in t.title)
    return found


def table(run, words):
    """Its rows, each as the words on its line."""
    return [" ".join(getattr(cell, "text", cell) for cell in row) for row in titled(run, words).rows]


def notes(run, words):
    return " ".join(titled(run, words).notes)


def test_the_stages_add_up_to_the_median(study):
    assert table(study, "stage by stage") == [
        "udp 3.00 4.00 1.00 3.00 4.00 2.00 17.0",
        "tcp 6.00 5.00 1.00 3.00 4.00 2.00 21.0",
    ]


def test_the_difference_is_assigned_to_its_stages_and_drift_cancels(study):
    assert table(study, "against udp") == [
        "tcp +3.00 +1.00 0.00 0.00 0.00 0.00 +4.00",
        "- 95% interval" + " ±0.00" * 7,
        "- share 75% 25% 0% 0% 0% 0% 100%",
    ]
    assert "is sender tx for tcp" in notes(study, "against udp")


@pytest.mark.parametrize(
    ("shared", "shares", "largest"),
    [
        (
            True,
            "3.00 µs more in the kernel's delivery and 1.00 µs more in sending",
            "in the kernel's delivery",
        ),
        (False, "4.00 µs more in the network, 1.00 µs more in sending and 1.00 µs less in receiving", "wire"),
    ],
)
def test_inside_one_kernel_no_difference_is_put_down_to_a_wire(tmp_path, shared, shares, largest):
    more = {"sender_tx": 1, "wire": 4, "receiver_rx": -1}
    cases = {"udp": UDP_US, "tcp": {stage: us + more.get(stage, 0) for stage, us in UDP_US.items()}}
    trials = [planted(name, n, us) for n in range(3) for name, us in cases.items()]
    for one in trials:
        one.row |= {"shared_kernel": shared, "path": one.row["case"]}
    study = {"question": [{"row": "TCP", "subject": "TCP", "against": "UDP", "by_stage": True}]}
    run = stored(tmp_path, trials, about={"tcp": {"reference": {"row": "TCP"}}}, scenario={"study": study})
    assert study_answer(Summary(run)).sentences == [
        f"the median round trip of TCP is 4.00 µs longer than that of UDP, with {shares}"
    ]
    assert f"The largest part of the difference is {largest}" in notes(run, "against udp")


def test_a_difference_within_the_noise_is_marked_and_gets_no_shares(tmp_path):
    noisy = [planted("again", n, UDP_US | {"sender_tx": us}) for n, us in enumerate((2, 4, 6))]
    run = stored(tmp_path, [*(planted("udp", n, UDP_US) for n in range(3)), *noisy])
    # Differences of -1, 1 and 3: t(0.975, 2) = 4.303, times 2 over the root of 3.
    assert table(run, "against udp") == [
        "again +1.00? 0.00 0.00 0.00 0.00 0.00 +1.00?",
        "- 95% interval ±4.97 ±0.00 ±0.00 ±0.00 ±0.00 ±0.00 ±4.97",
    ]


def test_the_tail_is_assigned_to_the_stage_that_makes_it(study):
    assert table(study, "slowest 1%")[::2] == [
        "udp 0.00 0.00 0.00 0.00 +100 0.00 +100",
        "tcp 0.00 0.00 +100 0.00 0.00 0.00 +100",
    ]
    assert "sender rx for udp; receiver app for tcp" in notes(study, "slowest 1%")


def test_a_tail_without_timestamps_is_shown_as_such_and_send_lag_stands_apart(tmp_path):
    run = stored(tmp_path, [planted("paced", 1, UDP_US, "receiver_rx", lacking=True, lag_us=7)])
    assert table(run, "stage by stage") == ["paced 7.00 3.00 4.00 1.00 3.00 4.00 2.00 24.0"]
    assert table(run, "slowest 1%")[0].endswith("+106 +100")
    assert "is unassigned for paced" in notes(run, "slowest 1%")
    assert table(run, "timestamp coverage") == ["paced 99.0% software"]


def test_a_run_whose_samples_were_pruned_keeps_each_stages_p50(study):
    shutil.rmtree(study.folder / "samples")
    assert table(study, "p50 of each")[1].split()[:2] == ["tcp", "6.00"]
    assert socklab.load(study.folder).plot("stage-histograms").axes
    with pytest.raises(socklab.Error, match="raw samples"):
        socklab.load(study.folder).plot("stages")


def test_the_bars_are_the_stages(study):
    (ax,) = plots.draw([Summary(study)], "stages").axes
    assert [bars[1].get_width() / 1e3 for bars in ax.containers] == list(TCP_US.values())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [s.replace("_", " ") for s in STAGES]
    (ax,) = plots.draw([Summary(study)], "stage-tail").axes
    assert ax.containers[STAGES.index("receiver_app")][3].get_width() == pytest.approx(101 / 121)


@pytest.mark.parametrize("kind", KINDS)
def test_a_plot_names_the_stages_in_words(study, kind):
    texts = [text.get_text() for text in plots.draw([Summary(study)], kind).findobj(Text)]
    assert any("sender tx" in text for text in texts) and "_" not in "".join(texts)


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_without_timestamps_has_no_such_plot(tmp_path, kind):
    run = stored(tmp_path, [trial("plain", 0, [1000] * 10)])
    assert not list(stage_tables.tables(Summary(run)))
    with pytest.raises(socklab.Error, match="timestamps = true"):
        plots.draw([Summary(run)], kind)


def test_labels_stay_text(tmp_path):
    summary = Summary(stored(tmp_path, [planted(label, 0, UDP_US) for label in LABELS[2::4]]))
    for kind in KINDS:
        assert b"$x_$" in plots.encode(plots.draw([summary], kind), "svg").replace(b"\\", b"")


@pytest.fixture
def receive_timestamps_on():
    """Linux turns them on some time after the first socket asks, and keeps them on while one is open."""
    so_timestamping, software_rx = 37, 0x18
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.setsockopt(socket.SOL_SOCKET, so_timestamping, software_rx)
        holder.bind(("127.0.0.1", 0))
        timestamps = []
        while not timestamps:
            holder.sendto(b"x", holder.getsockname())
            _, timestamps, _, _ = holder.recvmsg(1, 256)
        yield


def test_the_shipped_study_reaches_the_report(tmp_path, receive_timestamps_on):
    quick = {"count": 200, "warmup": "10ms", "repetitions": 2, "wait": "block", "stall_timeout": "60s"}
    run = socklab.run("latency-stages", out=tmp_path, progress=False, timeout="20s", **quick)
    assert list(run.trials.status) == ["ok"] * 4
    assert run.summary().stage_wire_p50_ns.notna().all()
    assert run.samples("transport=tcp").stage_receiver_app_ns.notna().all()
    write_report([run._stored], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for words in (
        "against transport=udp",
        "slowest 1%",
        'alt="Distribution of each stage"',
        "share of the median and of the tail",
    ):
        assert words in page
