"""What a run of competing flows says and draws."""

import numpy as np
from matplotlib.figure import Figure

from known_flows import TIMES, contest, probe, stream
from known_runs import LABELS
from socklab.analysis.summary import Summary
from socklab.report import plots, text
from socklab.report.answer import answer
from socklab.report.page import draw_images, write_report
from socklab.report.plots.encoding import encode


def joined(mbits, ms=60, labels=("cubic", "bbr", "probe")):
    def flows(n):
        own = mbits + n - 2
        first = stream(labels[0], np.where(TIMES < 4, 100, 100 - own), 1)
        return [first, stream(labels[1], own, 4), probe(labels[2], np.where(TIMES < 1, 20, ms + n - 2))]

    return flows


def said(run):
    return " ".join(answer(Summary(run), []))


def test_the_answer_has_the_shares_the_index_the_convergence_and_the_probe(tmp_path):
    assert said(contest(tmp_path, {"a": joined(75)})).startswith(
        "While 2 flows competed (4 to 10 s), “cubic” got 25.0% (23.0 to 27.0) and “bbr” got 75.0% (73.0 to "
        "77.0). Jain's index was 0.800 (0.775 to 0.825), and the shares were steady from the start. The mean "
        "round trip of “probe” was 60.0 ms (58.1 to 62.0) under load, against 20.0 ms before it. The "
        "brackets hold 95% intervals over 5 rounds."
    )


def test_one_round_is_said_to_give_no_interval(tmp_path):
    assert "One round gives no interval" in said(contest(tmp_path, {"a": joined(75)}, 1))


def test_a_sweep_names_its_ends_and_fits_the_terminal(tmp_path):
    run = contest(tmp_path, {"mid": joined(70), "fair": joined(50, 22), "unfair": joined(90, 200)})
    assert "in “unfair” to 0.999" in said(run)
    assert "in “fair” to 200 ms" in said(run)
    for short in (True, False):
        lines = text.render(run, short=short).splitlines()
        assert max(map(len, lines)) <= 100
        assert any(line.startswith("unfair") and "10.0% (8.04 to 12.0)" in line for line in lines)


def test_the_picture_has_each_flow_and_the_queue(tmp_path):
    ((name, figure),) = plots.figures(Summary(contest(tmp_path, {"a": joined(75)})))
    panels = {ax.get_ylabel().split(" (")[0]: ax.lines for ax in figure.axes[0].child_axes}
    assert name == "flows"
    assert {name: len(lines) for name, lines in panels.items()} == {
        "goodput": 3, "round trip": 3, "window": 2, "queue": 1
    }  # fmt: skip
    x, y = panels["goodput"][1].get_data()
    assert x.min() > 4e9 and np.allclose(y, 75e6)


def test_a_further_run_joins_the_picture_as_a_column(tmp_path):
    ax = Figure().add_subplot()
    for name in "ab":
        plots.draw([Summary(contest(tmp_path / name, {name: joined(75)}, 2))], "flows", ax)
    assert len(ax.child_axes) == 2 * 4


def test_a_picture_of_three_cases_takes_the_width_of_the_page(tmp_path):
    run = contest(tmp_path, {name: joined(75) for name in "abc"}, 2)
    assert [title for title, _, wide in draw_images(Summary(run)) if wide] == ["Each flow over time"]


def test_labels_stay_text(tmp_path):
    run = contest(tmp_path, {"a": joined(75, labels=LABELS[:3])}, 2)
    write_report([run], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert LABELS[0] not in page and "&lt;script&gt;alert" in page and "Each flow over time" in page
    assert encode(plots.draw([Summary(run)], "flows"), "svg")
