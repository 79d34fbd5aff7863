"""The matrix, the tables of senders and receivers, and their plots."""

import pytest
from matplotlib.collections import QuadMesh

from known_racks import into, out_of, stored_rack, trials_of
from known_runs import LABELS, rounds, stored
from socklab import load
from socklab.analysis.summary import Summary
from socklab.errors import InputError
from socklab.report import plots
from socklab.report.page import write_report
from socklab.report.text import render

EXACT = {"noise": 0, "stalls": 0, "pattern": "pairs"}


def line_of(text, first):
    return next(line.split() for line in text.splitlines() if line.split()[:1] == [first])


def test_the_short_output_opens_with_the_fault_and_has_the_whole_matrix(tmp_path):
    text = render(stored_rack(tmp_path, slow=into("h3", 10), **EXACT), short=True)
    assert text.startswith("Everything into h3 is 10× slower")
    assert line_of(text, "from")[1:] == [f"h{n}" for n in range(1, 17)]
    assert line_of(text, "h2") == ["h2", "5.0", "-", "*0.5", *["5.0"] * 13]


def test_the_edges_of_failed_trials_are_shown(tmp_path):
    run = stored_rack(tmp_path, hosts=4, failed=lambda a, b, *_: "h4" in (a, b), **EXACT)
    text = render(run, short=True)
    assert text.startswith("Host h4 was down or cut off; the 6 measured edges are alike")
    assert "othing was measured" not in text
    assert "All 3 trials have failed edges." in text
    assert line_of(text, "h1") == ["h1", "-", "5.0", "5.0", "fail"]
    assert [name for name, _ in plots.figures(Summary(run))] == ["matrix"]
    write_report([run], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert 'alt="Goodput of each edge' in page
    assert "othing was measured" not in page


def test_a_count_has_no_unit_in_the_title(tmp_path):
    run = stored_rack(tmp_path, hosts=4, loss=into("h3", 0.01, 0), **EXACT)
    assert "Each edge's retransmits, from the row's host" in render(run, short=True)


def test_the_heat_map_has_senders_as_rows(tmp_path):
    ax = load(stored_rack(tmp_path, hosts=4, slow=into("h3", 10), **EXACT).folder).plot("matrix").axes[0]
    (mesh,) = ax.findobj(QuadMesh)
    assert mesh.get_array()[1].tolist() == [5e9, None, 5e8, 5e9]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["h1", "h2", "h3", "h4"]


def test_a_run_of_one_pair_has_no_matrix(tmp_path):
    with pytest.raises(InputError, match="needs a case with edges between several hosts"):
        load(stored(tmp_path, rounds("a", 1000)).folder).plot("matrix")


def test_many_hosts_get_a_table_of_the_worst_edges(tmp_path):
    text = render(stored_rack(tmp_path, hosts=20, repetitions=2, slow=into("h3", 10), **EXACT), short=True)
    assert "The worst of 380 edges" in text
    assert line_of(text, "h1") == ["h1", "h3", "*500", "Mbit/s", "worst"]


def test_an_incast_shows_each_sender_and_the_fairness(tmp_path):
    run = stored_rack(tmp_path, hosts=3, slow=out_of("h2", 2), **EXACT | {"pattern": "one incast"})
    # The sender that is not held back takes up the CPU time that the other leaves.
    rates = [2.5e9, 5e9 * 4 / 3]
    jain = sum(rates) ** 2 / 2 / sum(rate**2 for rate in rates)
    assert f"Together they reach 9.17 Gbit/s, with a fairness (Jain) of {jain:.3f}." in render(
        run, short=True
    )
    ((name, figure),) = plots.figures(Summary(run))
    assert name == "senders-over-time"
    assert [line.get_ydata()[0] for line in figure.axes[0].lines] == pytest.approx(rates)


def test_a_multicast_shows_each_receivers_delay(tmp_path):
    run = stored_rack(
        tmp_path, hosts=4, workload="flood", slow=into("h3", 10), **EXACT | {"pattern": "multicast"}
    )
    text = render(run, short=True)
    assert text.startswith("Everything into h3 is")
    assert "*90.0" in line_of(text, "h3")


def test_the_names_of_hosts_stay_text(tmp_path):
    trials = trials_of(hosts=len(LABELS), slow=into("h1", 10))
    for edge in (edge for one in trials for edge in one.edges):
        edge |= {end: LABELS[int(edge[end][1:]) - 1] for end in ("sender_host", "receiver_host")}
    write_report([stored_rack(tmp_path, trials=trials)], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "Everything into &lt;script&gt;" in page
